#include "deploy/local/run_ranks.h"

#include <csignal>
#include <future>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/protocol/ending.h"
#include "common/rpc/control.h"
#include "common/telemetry/report/output_folder.h"
#include "common/telemetry/report/status_text.h"

namespace weir {
namespace {

constexpr double kMpirunPollSeconds = 0.05;
constexpr double kRankStatusSeconds = 0.5;

// The ranks communicate only through shared memory. Open MPI settings that are already in the
// environment take precedence over these.
Program MpirunProgram(const Job& job, LaunchOptions options) {
  const int ranks = job.cluster.workers;
  options.log_level = "warning";
  Program program{
      .words = {"mpirun", "--oversubscribe", "--bind-to", "none", "--stdin", "none", "--host",
                fmt::format("localhost:{}", ranks), "-n", std::to_string(ranks), ProgramPath()},
      .script = true,
      .output_to_log = true};
  std::vector<std::string>& words = program.words;
  std::ranges::copy(DaemonProgram(options, "worker").words, std::back_inserter(words));
  words.insert(words.end(),
               {"--device=" + options.device, "--loading-energy=" + options.loading_energy});
  if (job.training.threads == 0)
    words.push_back(fmt::format("--set=training.threads={}", CoresEach(ranks)));
  if (options.restart) words.emplace_back("--restart");
  if (!options.resume_from.empty()) words.push_back("--resume-from=" + options.resume_from);
  for (const auto& [name, value] : {std::pair{"OMPI_ALLOW_RUN_AS_ROOT", "1"},
                                    {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
                                    {"OMPI_MCA_mpi_yield_when_idle", "1"},
                                    {"OMPI_MCA_orte_execute_quiet", "1"},
                                    {"OMPI_MCA_pml", "ob1"},
                                    {"OMPI_MCA_btl", "self,vader"},
                                    {"OMPI_MCA_oob_tcp_if_include", "lo"},
                                    {"OMPI_MCA_plm", "isolated"}}) {
    if (std::getenv(name) == nullptr) program.environment[name] = value;
  }
  return program;
}

StatusOr<std::unique_ptr<Control>> ConnectToCoordinator(const Job& job) {
  WEIR_ASSIGN(const Address address, OutputFolder::ReadCoordinator(job.output));
  return Control::Open(job, address);
}

StatusOr<JobStatus> StatusOf(const Job& job) {
  WEIR_ASSIGN(const std::unique_ptr<Control> control, ConnectToCoordinator(job));
  return control->GetStatus(kRankStatusSeconds);
}

// mpirun exits with the status of the first rank that fails, or with 128 plus the signal's number
// if that rank was killed.
Status OutcomeOf(const Children::Exit& exit, const std::string& error_message, bool restart) {
  if (exit.outcome.ok() || exit.killed) return exit.outcome;
  if (!error_message.empty()) return {exit.outcome.code(), error_message};
  return Failed("a rank was lost, or could not start ({}); the same command{} resumes the job",
                Reason(exit.outcome), restart ? " without --restart" : "");
}

}  // namespace

StatusOr<JobStatus> RunRanks(const Job& job, const LaunchOptions& options,
                             ProgressDisplay& display) {
  std::future<Status> stop;
  // This is destroyed before `stop`. Killing the ranks ends the RPC that `stop` is waiting for.
  Children children;
  WEIR_TRY(children.Start(0, "mpirun", MpirunProgram(job, options)));
  std::string error_message;
  for (bool stopping = false;;) {
    const Children::Events events = children.Poll(kMpirunPollSeconds);
    for (const auto& [child, text] : events.lines) {
      if (!text.starts_with(kErrorPrefix)) {
        display.PrintLine(text);
      } else if (error_message.empty()) {
        error_message = text.substr(kErrorPrefix.size());
      }
    }
    if (!events.exits.empty()) {
      const Status outcome = OutcomeOf(events.exits[0], error_message, options.restart);
      StatusOr<JobStatus> summary = outcome.ok() ? OutputFolder::ReadSummary(job.output) : outcome;
      if (stopping && !(summary.ok() && summary->state == "finished")) return ToldToLeave();
      return summary;
    }
    if (LeaveRequested() && !std::exchange(stopping, true)) {
      display.PrintLine("stopping at a checkpoint; another signal ends the job at once");
      stop = std::async(std::launch::async, [&job]() -> Status {
        WEIR_ASSIGN(const std::unique_ptr<Control> control, ConnectToCoordinator(job));
        return control->Stop("a signal to weir run").status();
      });
    }
    if (stop.valid() && stop.wait_for(std::chrono::seconds(0)) == std::future_status::ready &&
        !stop.get().ok())
      children.Signal(SIGTERM);
    if (!display.due()) continue;
    if (const StatusOr<JobStatus> status = StatusOf(job); status.ok())
      display.Show(ProgressLine(*status));
  }
}

}  // namespace weir
