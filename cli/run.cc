

#include "cli/support.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/job/load.h"
#include "common/protocol/ending.h"
#include "common/rpc/tls/credentials.h"
#include "common/telemetry/energy/meter.h"
#include "common/telemetry/report/output_folder.h"
#include "common/telemetry/report/status_text.h"
#include "common/telemetry/report/trace.h"
#include "deploy/local/daemons.h"
#include "deploy/local/launch.h"
#include "deploy/local/run_ranks.h"
#include "deploy/local/supervisor.h"
#include "peer/communicator.h"
#include "server/service/mirror.h"
#include "server/service/resume.h"
#include "worker/data/job_data.h"
#include "worker/train/open_device.h"

namespace weir {
namespace {

// Fails as bad input unless this machine has the MPI plug-in and mpirun.
Status CheckMpi() {
  WEIR_TRY(LoadCommunicator().status());
  return Within("cluster.exchange: it needs Open MPI", FindProgram("mpirun").status());
}

// Checks the job before any process starts, so that an error is reported once and not by each
// daemon. Then prints a line that describes the job.
Status Preflight(const Job& job, const Arguments& arguments, ProgressDisplay& display) {
  WEIR_TRY(CheckCommandLine(job, LaunchOptionsOf(arguments)));
  if (job.cluster.serverless()) WEIR_TRY(CheckMpi());
  WEIR_TRY(CheckSecurity(job, Role::kServer));
  WEIR_TRY(CheckSecurity(job));
  std::optional<Manifest> manifest;
  std::vector<std::string> notes = job.notes;
  if (!job.scripted) {
    WEIR_ASSIGN(const JobData data, LoadJobData(job));
    manifest = data.manifest;
    notes.insert(notes.end(), data.notes.begin(), data.notes.end());
  }
  WEIR_TRY(OutputFolder::Claim(job.output).status());
  WEIR_ASSIGN(const OutputState output_state, ReadOutputState(job, arguments.start));
  WEIR_TRY(Mirror::Open(job).status());
  if (manifest && output_state.checkpoint && !output_state.restart) {
    if (const auto difference =
            FirstDifference(*manifest, output_state.checkpoint->manifest, "the checkpoint"))
      return CannotResume(job, *difference);
  }
  if (!arguments.trace.empty()) WEIR_TRY(Trace::Clear(arguments.trace));
  const std::string what =
      manifest ? fmt::format("{} weights, {} samples",
                             HumanCount(static_cast<double>(manifest->parameters())),
                             HumanCount(static_cast<double>(manifest->samples)))
               : OneLine(Join(arguments.command, " "));
  const std::string way = job.cluster.serverless() ? std::string(NameOf(job.cluster.exchange))
                                                   : fmt::format("shards: {}", job.cluster.shards);
  display.PrintLine(fmt::format("{}: {}; {}, workers: {}, {}", OneLine(job.name), what, way,
                                job.cluster.workers, NameOf(job.consistency.mode)));
  for (const std::string& note : notes) display.PrintLine("note: " + OneLine(note));
  return OkStatus();
}

}  // namespace

Status RunCommand(const Arguments& arguments) {
  CatchLeaveSignals();
  WEIR_ASSIGN(const std::string text, ReadFile(arguments.job, kMaxJobBytes));
  WEIR_ASSIGN(Job job, ParseJob(text, arguments.job, arguments.overrides));
  WEIR_TRY(DeviceChoice::Parse(arguments.device).status());
  // A job that was written for a cluster runs here too, with as many shards on local ports.
  job.cluster.servers.clear();
  job.cluster.relay.reset();
  std::optional<ProgressDisplay> display(std::in_place);
  // Preflight parses the data, and the workers then read it from the cache. The energy of loading
  // is therefore measured in this process and handed over to them.
  std::optional<EnergyMeter> energy(std::in_place, OpenEnergyCounters());
  WEIR_TRY(Preflight(job, arguments, *display));
  if (LeaveRequested()) return ToldToLeave();
  std::vector<ReservedPort> ports;
  for (int shard = 0; !job.cluster.serverless() && shard < job.cluster.shards; ++shard) {
    WEIR_ASSIGN(ports.emplace_back(), ReservePort({"127.0.0.1", 0}));
    job.cluster.servers.push_back(ports.back().address);
  }
  WEIR_ASSIGN(const Descriptor snapshot, SnapshotJob(text));
  LaunchOptions passed = LaunchOptionsOf(arguments);
  passed.loading_energy = energy->ExportLoading();
  energy.reset();
  // Children open the snapshot through this process's /proc entry. They cannot inherit the
  // descriptor, because a script's command may be a wrapper that closes inherited descriptors.
  passed.snapshot = std::filesystem::canonical("/proc/self/fd") / std::to_string(snapshot.get());
  WEIR_ASSIGN(const JobStatus summary,
              job.cluster.serverless() ? RunRanks(job, passed, *display)
                                       : Supervisor(job, DaemonsOf(job, passed), *display).Run());
  display.reset();
  if (arguments.json) return Print(ToJson(summary));
  if (summary.parameters == 0) return Print(OneLine(job.name) + " has ended without a summary\n");
  return Print(ResultText(summary) + "model: " + OneLine(OutputFolder::ModelPath(job.output)) +
               "\n");
}

}  // namespace weir
