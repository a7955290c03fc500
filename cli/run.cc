#include <algorithm>
#include <csignal>
#include <filesystem>

#include "cli/children.h"
#include "cli/progress.h"
#include "cli/support.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/base/time.h"
#include "common/job/load.h"
#include "common/protocol/ending.h"
#include "common/report/output_folder.h"
#include "common/report/status_text.h"
#include "common/rpc/security.h"
#include "worker/data/dataset.h"
#include "worker/train/open_device.h"

namespace weir {
namespace {

constexpr double kPollSeconds = 0.05;
constexpr double kStatusSeconds = 0.5;
// After a failure the children get this long to end by themselves, and as long again after SIGTERM.
constexpr double kGraceSeconds = 2;

// Finds what is wrong with the job before any process starts, so that it is said once.
Status Preflight(const Job& job, const Arguments& arguments, ProgressDisplay& display) {
  WEIR_TRY(CheckSecurity(job));
  WEIR_ASSIGN(const JobData data, LoadJobData(job));
  WEIR_TRY(OutputFolder::Claim(job.output, arguments.restart).status());
  display.Say(fmt::format("{}: {} weights, {} samples; shards: {}, workers: {}, {}",
                          OneLine(job.name),
                          HumanCount(static_cast<double>(data.manifest.parameters())),
                          HumanCount(static_cast<double>(data.manifest.samples)),
                          job.cluster.shards, job.cluster.workers, NameOf(job.consistency.mode)));
  for (const std::string& note : job.notes) display.Say("note: " + note);
  return OkStatus();
}

int CoresEach(int processes) { return std::max(UsableCores() / processes, 1); }

// The daemons' command lines differ from the user's in addresses, and in sharing the cores.
std::vector<std::string> DaemonArguments(const Job& job, const Arguments& arguments,
                                         const char* command) {
  std::vector<std::string> overrides = arguments.overrides;
  std::vector<std::string> servers;
  for (const Address& server : job.cluster.servers)
    servers.push_back('"' + server.ToString() + '"');
  overrides.push_back("cluster.servers=[" + Join(servers) + "]");
  if (job.training.threads == 0) {
    overrides.push_back(fmt::format("training.threads={}", CoresEach(job.cluster.workers)));
  }
  std::vector<std::string> words = {command, arguments.job, "--log-level=warning"};
  for (const std::string& assignment : overrides) words.push_back("--set=" + assignment);
  return words;
}

Status StartDaemons(const Job& job, const Arguments& arguments, const DeviceChoice& device,
                    Children& children) {
  for (int shard = 0; shard < job.cluster.shards; ++shard) {
    std::vector<std::string> words = DaemonArguments(job, arguments, "server");
    words.push_back(fmt::format("--threads={}", CoresEach(job.cluster.shards)));
    words.push_back(fmt::format("--shard={}", shard));
    if (arguments.restart) words.emplace_back("--restart");
    WEIR_TRY(children.Start(fmt::format("shard {}", shard), words));
  }
  const bool spread = device.kind != DeviceChoice::Kind::kCpu && !device.index;
  const int gpus = spread ? CountGpus() : 0;
  for (int worker = 0; worker < job.cluster.workers; ++worker) {
    std::vector<std::string> words = DaemonArguments(job, arguments, "worker");
    words.push_back(fmt::format("--name={}", worker));
    words.push_back("--device=" + (gpus > 1 ? fmt::format("{}:{}", arguments.device, worker % gpus)
                                            : arguments.device));
    WEIR_TRY(children.Start(fmt::format("worker {}", worker), words));
  }
  return OkStatus();
}

void Relay(Children& children, ProgressDisplay& display) {
  for (const std::string& line : children.Poll(kPollSeconds)) display.Say(line);
}

void AwaitExits(Children& children, ProgressDisplay& display, double seconds) {
  for (const double end = Now() + seconds; children.running() > 0 && Now() < end;)
    Relay(children, display);
}

Status Supervise(const Job& job, Children& children, ProgressDisplay& display) {
  WEIR_ASSIGN(const std::unique_ptr<Control> coordinator,
              Control::Open(job, job.cluster.servers[0]));
  // Any exit means that the job is ending, one way or the other.
  const size_t started = children.running();
  while (children.running() == started && !LeaveRequested()) {
    Relay(children, display);
    if (!display.due()) continue;
    const StatusOr<JobStatus> status = coordinator->GetStatus(kStatusSeconds);
    if (status.ok()) display.Show(ProgressLine(*status));
  }
  if (!LeaveRequested()) {
    AwaitExits(children, display,
               children.failure().ok() ? job.cluster.worker_timeout_seconds : kGraceSeconds);
  }
  Status outcome = LeaveRequested() && !(children.running() == 0 && children.failure().ok())
                       ? ToldToLeave()
                       : children.failure();
  children.Signal(SIGTERM);
  AwaitExits(children, display, kGraceSeconds);
  return outcome;
}

Status RunJob(Job& job, const Arguments& arguments) {
  WEIR_ASSIGN(const DeviceChoice device, DeviceChoice::Parse(arguments.device));
  ProgressDisplay display;
  WEIR_TRY(Preflight(job, arguments, display));
  if (LeaveRequested()) return ToldToLeave();
  std::vector<ReservedPort> ports;
  for (int shard = 0; shard < job.cluster.shards; ++shard) {
    WEIR_ASSIGN(ports.emplace_back(), ReservePort({"127.0.0.1", 0}));
    job.cluster.servers.push_back(ports.back().address);
  }
  Children children;
  WEIR_TRY(StartDaemons(job, arguments, device, children));
  return Supervise(job, children, display);
}

}  // namespace

Status RunCommand(const Arguments& arguments) {
  CatchLeaveSignals();
  WEIR_ASSIGN(Job job, LoadJob(arguments.job, arguments.overrides));
  if (std::error_code unused; !std::filesystem::is_regular_file(arguments.job, unused)) {
    return Invalid("{}: every daemon reads the job, so it has to be a regular file", arguments.job);
  }
  job.cluster.servers.clear();  // a job written for a cluster runs here too, on as many shards
  WEIR_TRY(RunJob(job, arguments));
  WEIR_ASSIGN(const JobStatus summary, OutputFolder::ReadSummary(job.output));
  if (arguments.json) return Print(ToJson(summary));
  return Print(ResultText(summary) + "model: " + OneLine(OutputFolder::ModelPath(job.output)) +
               "\n");
}

}  // namespace weir
