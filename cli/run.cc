#include <sys/mman.h>

#include <algorithm>

#include "cli/supervisor.h"
#include "cli/support.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/job/load.h"
#include "common/protocol/ending.h"
#include "common/report/output_folder.h"
#include "common/report/status_text.h"
#include "common/rpc/security.h"
#include "server/service/resume.h"
#include "worker/data/dataset.h"
#include "worker/train/open_device.h"

namespace weir {
namespace {

// Finds what is wrong with the job before any process starts, so that it is said once.
Status Preflight(const Job& job, const Arguments& arguments, ProgressDisplay& display) {
  WEIR_TRY(CheckSecurity(job));
  WEIR_ASSIGN(const JobData data, LoadJobData(job));
  WEIR_TRY(OutputFolder::Claim(job.output).status());
  WEIR_ASSIGN(const Past past, ReadPast(job, arguments.restart));
  if (past.checkpoint && !past.restart) {
    if (const auto difference =
            FirstDifference(data.manifest, past.checkpoint->manifest, "the checkpoint"))
      return Invalid(
          "output: the job cannot resume in {}: {}; pass --restart to replace it, or set another "
          "output",
          job.output, *difference);
  }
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
  std::vector<std::string> words = {command, arguments.job, "--log-level=warning",
                                    "--snapshot=" + arguments.snapshot};
  for (const std::string& assignment : overrides) words.push_back("--set=" + assignment);
  return words;
}

std::vector<Supervisor::Daemon> Daemons(const Job& job, const Arguments& arguments,
                                        const DeviceChoice& device) {
  std::vector<Supervisor::Daemon> daemons;
  for (int shard = 0; shard < job.cluster.shards; ++shard) {
    std::vector<std::string> words = DaemonArguments(job, arguments, "server");
    words.push_back(fmt::format("--threads={}", CoresEach(job.cluster.shards)));
    words.push_back(fmt::format("--shard={}", shard));
    daemons.push_back(
        {fmt::format("shard {}", shard), words, {arguments.restart ? "--restart" : "--cold"}});
  }
  const bool spread = device.kind != DeviceChoice::Kind::kCpu && !device.index;
  const int gpus = spread ? CountGpus() : 0;
  for (int worker = 0; worker < job.cluster.workers; ++worker) {
    std::vector<std::string> words = DaemonArguments(job, arguments, "worker");
    words.push_back(fmt::format("--name={}", worker));
    words.push_back(fmt::format("--state-dir={}/workers/{}", job.output, worker));
    words.push_back("--device=" + (gpus > 1 ? fmt::format("{}:{}", arguments.device, worker % gpus)
                                            : arguments.device));
    daemons.push_back({fmt::format("worker {}", worker), words});
  }
  return daemons;
}

// Daemons that are restarted must get the job as it was, whatever has become of its file.
StatusOr<Descriptor> Snapshot(const std::string& text) {
  Descriptor file(memfd_create("job", 0));
  if (!file.valid() || !WriteAll(file.get(), text))
    return Failed("cannot keep a copy of the job: {}", SystemError());
  return file;
}

}  // namespace

Status RunCommand(const Arguments& arguments) {
  CatchLeaveSignals();
  WEIR_ASSIGN(const std::string text, ReadFile(arguments.job, kMaxJobBytes));
  WEIR_ASSIGN(Job job, ParseJob(text, arguments.job, arguments.overrides));
  WEIR_ASSIGN(const DeviceChoice device, DeviceChoice::Parse(arguments.device));
  job.cluster.servers.clear();  // a job written for a cluster runs here too, on as many shards
  std::optional<ProgressDisplay> display(std::in_place);
  WEIR_TRY(Preflight(job, arguments, *display));
  if (LeaveRequested()) return ToldToLeave();
  std::vector<ReservedPort> ports;
  for (int shard = 0; shard < job.cluster.shards; ++shard) {
    WEIR_ASSIGN(ports.emplace_back(), ReservePort({"127.0.0.1", 0}));
    job.cluster.servers.push_back(ports.back().address);
  }
  WEIR_ASSIGN(const Descriptor snapshot, Snapshot(text));
  Arguments passed = arguments;
  passed.snapshot = fmt::format("/proc/self/fd/{}", snapshot.get());
  WEIR_ASSIGN(const JobStatus summary,
              Supervisor(job, Daemons(job, passed, device), *display).Run());
  display.reset();
  if (arguments.json) return Print(ToJson(summary));
  if (summary.total_steps == 0) return Print(OneLine(job.name) + " has ended without a summary\n");
  return Print(ResultText(summary) + "model: " + OneLine(OutputFolder::ModelPath(job.output)) +
               "\n");
}

}  // namespace weir
