#include "worker/service/worker.h"

#include <charconv>

#include "cli/support.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/job/load.h"
#include "deploy/job_copy.h"
#include "deploy/local/daemons.h"
#include "deploy/local/launch.h"
#include "peer/rank.h"
#include "worker/train/open_device.h"

namespace weir {
namespace {

constexpr int kMostProcesses = 1024;

StatusOr<int> CountProcesses(const Arguments& arguments) {
  const std::string_view text = arguments.processes;
  int count = 0;
  if (text == "gpus") {
    count = CountGpus();
    if (count == 0) return Invalid("--processes gpus: no GPU is found");
  } else if (const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
             error != std::errc() || end != text.end() || count < 1 || count > kMostProcesses) {
    return Invalid("--processes: expected gpus or a number from 1 to {}, found '{}'",
                   kMostProcesses, text);
  }
  if (arguments.metrics_port + count - 1 > 65535)
    return Invalid("--metrics-port: {} processes need as many ports from there on", count);
  return count;
}

Status RunAsRank(const Job& job, const Arguments& arguments, const DeviceChoice& device,
                 const WorkerOptions& options) {
  if (arguments.processes != "1")
    return Invalid("--processes: without servers, mpirun starts the processes");
  const auto load = [&](int workers) {
    std::vector<std::string> overrides = arguments.overrides;
    overrides.insert(overrides.end(),
                     {fmt::format("cluster.workers={}", workers), "cluster.min_workers=null"});
    return LoadDaemonJob(arguments.job, arguments.snapshot, overrides);
  };
  const auto quit = [](const Status& outcome) {
    if (!outcome.ok()) LogExitReason(Reason(outcome));
    std::_Exit(ExitStatusOf(outcome));
  };
  return RunRank(job, load, {device, options, arguments.start, quit});
}

// --relay becomes a job key, which scripts and other child processes get with the rest.
StatusOr<Arguments> WithRelayKey(Arguments arguments) {
  if (arguments.relay.empty()) return arguments;
  const StatusOr<Address> relay = Address::Parse(arguments.relay);
  WEIR_TRY(Within("--relay", relay.status()));
  arguments.overrides.push_back(TextKey("cluster.relay", relay->ToString()));
  return arguments;
}

Status StartWorker(const Arguments& arguments) {
  WEIR_ASSIGN(const DeviceChoice device, DeviceChoice::Parse(arguments.device));
  WEIR_ASSIGN(const Job job, LoadDaemonJob(arguments.job, arguments.snapshot, arguments.overrides));
  const LaunchOptions launch = LaunchOptionsOf(arguments);
  WEIR_TRY(CheckCommandLine(job, launch));
  const WorkerOptions options{arguments.name,
                              {arguments.metrics_host, arguments.metrics_port},
                              arguments.state_dir,
                              arguments.trace,
                              arguments.loading_energy};
  if (job.cluster.serverless()) return RunAsRank(job, arguments, device, options);
  if (arguments.start.restart || !arguments.start.resume_from.empty()) {
    return Invalid("{}: in a job with servers, pass it to shard 0",
                   arguments.start.restart ? "--restart" : "--resume-from");
  }
  WEIR_ASSIGN(const int count, CountProcesses(arguments));
  if (arguments.processes != "1") return RunWorkerProcesses(job, launch, count);
  if (job.scripted) return ExecProgram(WorkerProgram(job, launch, 0, 1));
  return RunWorker(job, device, options);
}

}  // namespace

Status WorkerCommand(const Arguments& arguments) {
  CatchLeaveSignals();
  WEIR_ASSIGN(const Arguments with_key, WithRelayKey(arguments));
  return StartWorker(with_key);
}

}  // namespace weir
