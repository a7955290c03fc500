#include "deploy/local/daemons.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"

namespace weir {

std::vector<Supervisor::Daemon> DaemonsOf(const Job& job, LaunchOptions options) {
  std::vector<std::string> servers;
  for (const Address& server : job.cluster.servers)
    servers.push_back('"' + server.ToString() + '"');
  options.overrides.push_back("cluster.servers=[" + Join(servers) + "]");
  options.overrides.emplace_back("cluster.relay=null");
  options.log_level = "warning";
  std::vector<Supervisor::Daemon> daemons;
  for (int shard = 0; shard < job.cluster.shards; ++shard) {
    Program program = DaemonProgram(options, "server");
    program.words.push_back(fmt::format("--threads={}", CoresEach(job.cluster.shards)));
    program.words.push_back(fmt::format("--shard={}", shard));
    daemons.push_back(
        {fmt::format("shard {}", shard), program, {options.restart ? "--restart" : "--cold"}});
    if (shard == 0 && !options.resume_from.empty())
      daemons.back().startup_words.push_back("--resume-from=" + options.resume_from);
  }
  for (int worker = 0; worker < job.cluster.workers; ++worker) {
    options.name = std::to_string(worker);
    options.state_dir = fmt::format("{}/workers/{}", job.output, worker);
    // Notes about a script's optimizer are logged by the script itself. All workers would log the
    // same ones, so only worker 0 logs at this level.
    options.log_level = job.scripted && worker == 0 ? "info" : "warning";
    daemons.push_back(
        {"worker " + options.name, WorkerProgram(job, options, worker, job.cluster.workers)});
    if (!job.scripted)
      daemons.back().startup_words = {"--loading-energy=" + options.loading_energy};
  }
  return daemons;
}

StatusOr<Descriptor> SnapshotJob(const std::string& text) {
  Descriptor file(memfd_create("job", MFD_CLOEXEC));
  if (!file.valid() || !WriteAll(file.get(), text))
    return Failed("cannot keep a copy of the job: {}", SystemError());
  return file;
}

Status RunWorkerProcesses(const Job& job, const LaunchOptions& options, int count) {
  Children children;
  const std::string stem =
      options.name.empty() ? fmt::format("{}-{}", HostName(), getpid()) : options.name;
  for (int rank = 0; rank < count; ++rank) {
    LaunchOptions own = options;
    own.log_format = NameOf(LogFormat::kText);
    own.name = fmt::format("{}-{}", stem, rank);
    if (!own.state_dir.empty()) own.state_dir += fmt::format("/{}", rank);
    if (own.metrics_port != 0) own.metrics_port += rank;
    WEIR_TRY(children.Start(rank, "worker " + own.name, WorkerProgram(job, own, rank, count)));
  }
  Status outcome;
  for (bool signalled = false; !children.empty();) {
    if (LeaveRequested() && !std::exchange(signalled, true)) children.Signal(SIGTERM);
    const Children::Events events = children.Poll(0.05);
    for (const auto& [child, text] : events.lines) LogRelayed(child, text);
    for (const Children::Exit& exit : events.exits) {
      if (!exit.outcome.ok() && !children.empty() && !signalled)
        LogWarning("a worker has ended: {}", Reason(exit.outcome));
      outcome.Update(exit.outcome);
    }
  }
  return outcome;
}

}  // namespace weir
