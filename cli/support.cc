#include "cli/support.h"

#include <unistd.h>

#include "common/job/load.h"
#include "common/rpc/tls/credentials.h"
#include "common/telemetry/report/output_folder.h"
#include "server/service/resume.h"

namespace weir {
namespace {

StatusOr<Address> FindCoordinator(const Arguments& arguments, const Job& job) {
  if (!arguments.server.empty()) {
    StatusOr<Address> address = Address::Parse(arguments.server);
    WEIR_TRY(Within("--server", address.status()));
    return address;
  }
  if (StatusOr<Address> address = OutputFolder::ReadCoordinator(job.output); address.ok())
    return address;
  if (!job.cluster.servers.empty()) return job.cluster.servers[0];
  if (const StatusOr<JobStatus> summary = OutputFolder::ReadSummary(job.output); summary.ok()) {
    return Failed("the job is not running: it has {}, and what it left is in {}", summary->state,
                  job.output);
  }
  return Failed("no job is running in {}; for one elsewhere, pass --server HOST:PORT", job.output);
}

}  // namespace

Status Print(std::string_view text) {
  return WriteAll(STDOUT_FILENO, text) ? OkStatus()
                                       : Failed("cannot write the output: {}", SystemError());
}

LaunchOptions LaunchOptionsOf(const Arguments& arguments) {
  return {.job = arguments.job,
          .overrides = arguments.overrides,
          .snapshot = arguments.snapshot,
          .command = arguments.command,
          .script_output_to_log = arguments.json,
          .device = arguments.device,
          .restart = arguments.start.restart,
          .resume_from = arguments.start.resume_from,
          .trace = arguments.trace,
          .loading_energy = arguments.loading_energy,
          .log_level = arguments.log_level,
          .log_format = arguments.log_format,
          .name = arguments.name,
          .state_dir = arguments.state_dir,
          .metrics_host = arguments.metrics_host,
          .metrics_port = arguments.metrics_port};
}

StatusOr<RunningJob> FindRunningJob(const Arguments& arguments) {
  RunningJob running;
  WEIR_ASSIGN(running.job, LoadJob(arguments.job, arguments.overrides));
  WEIR_ASSIGN(running.address, FindCoordinator(arguments, running.job));
  WEIR_TRY(CheckSecurity(running.job, std::nullopt, running.address));
  WEIR_ASSIGN(running.control, Control::Open(running.job, running.address));
  return running;
}

Status CheckSameJob(const Arguments& arguments, const RunningJob& running,
                    const Description& description) {
  if (!arguments.server.empty() || SameModel(running.job, description.manifest)) return OkStatus();
  return Invalid("the job at {0} trains another model than {1}; pass --server {0} if it is meant",
                 running.address.ToString(), arguments.job);
}

}  // namespace weir
