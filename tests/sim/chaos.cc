#include "tests/sim/chaos.h"

#include "common/protocol/ending.h"
#include "tests/sim/audit.h"
#include "tests/support/fixtures.h"

namespace weir::sim {
namespace {

constexpr double kFaultSeconds = 40;

Job RandomJob(uint64_t seed, bool scripted) {
  std::mt19937 random(seed);
  const auto pick = [&](const std::vector<const char*>& values) {
    return values[random() % values.size()];
  };
  Job job =
      SmallJob({fmt::format("consistency={}",
                            pick({"{mode: sync}", "{mode: async}", "{mode: ssp, staleness: 2}"})),
                fmt::format("compression={}", pick({"{ratio: 20}", "{ratio: 20}", "{type: none}"})),
                fmt::format("checkpoint={{keep: 2, every: {}}}", pick({"3s", "7", "1h"})),
                "training={epochs: 3, batch_size: 4, optimizer: {placement: worker}}",
                "cluster={worker_timeout: 2s, step_timeout: 6s, start_timeout: 200s}"});
  // It pauses to validate, and never runs out of patience.
  if (seed % 4 == 3) job.training.early_stopping = {.patience = 1000}, job.training.eval_every = 5;
  if (scripted) job.scripted = true, job.training = {.batch_size = 1};
  job.cluster.shards = 1 + static_cast<int>(random() % 3);
  job.cluster.servers.resize(job.cluster.shards, {"there", 1});
  job.cluster.workers = 1 + static_cast<int>(random() % 4);
  job.cluster.min_workers = random() % 4 == 0 ? std::min(2, job.cluster.workers) : 1;
  return job;
}

int64_t Samples(const Job& job, uint64_t seed) {
  return int64_t{45} * job.cluster.workers + static_cast<int64_t>(seed % 7);
}

class Chaos {
 public:
  Chaos(const Job& job, uint64_t seed)
      : simulation_(job, Audit::MakeManifest(job, Samples(job, seed)), seed, std::nullopt,
                    {.samples = Samples(job, seed), .batch_size = 4, .epochs = 3, .most_lead = 2}),
        network_(simulation_.network),
        audit_(simulation_) {
    network_.most_delay = Chance(3) ? 0.4 : 0.01;
    for (Worker& worker : simulation_.workers) worker.step_seconds = network_.Uniform(0.2, 1.2);
    simulation_.on_send = [this](Process& from, Envelope& envelope) {
      return OnSend(from, envelope);
    };
    simulation_.after_server = [this](Server& server) { audit_.AfterServer(server); };
    simulation_.after_worker = [this](Worker& worker) { audit_.AfterWorker(worker); };
    simulation_.on_exit = [this](Process& process) { OnExit(process); };
    for (uint64_t faults = network_.random() % 12; faults > 0; --faults) {
      const double time = network_.Uniform(0, kFaultSeconds);
      for (int together = Chance(4) ? 3 : 1; together > 0; --together)
        simulation_.At(time + network_.Uniform(0, 1), [this] { Fault(); });
    }
  }

  ChaosResult Run() {
    try {
      simulation_.Run([this] { return over_; }, 1000);
    } catch (const std::exception& error) {
      return {error.what() + ("\n" + simulation_.log)};
    }
    for (const auto& [text, path] :
         {std::pair("going on without", "slow worker idles"),
          std::pair("left: told to leave", "leaving"), std::pair("silent", "silence")}) {
      if (simulation_.Said(text)) audit_.paths.insert(path);
    }
    return {"", audit_.paths};
  }

 private:
  bool Chance(int one_in) { return network_.random() % one_in == 0; }
  double Later(double most) { return network_.now() + network_.Uniform(0, most); }
  void Log(const std::string& what, const Process& process) {
    simulation_.log += fmt::format("{:.2f} * {} {} {}\n", network_.now(), what,
                                   IsServer(process) ? "shard" : "worker", process.index);
  }
  bool IsServer(const Process& process) const {
    return std::ranges::any_of(simulation_.servers,
                               [&](const Server& server) { return &server == &process; });
  }

  int OnSend(Process& from, Envelope& envelope) {
    audit_.OnSend(from, envelope);
    const Message& message = envelope.message;
    const bool repeatable =
        std::holds_alternative<Push>(message) || std::holds_alternative<Membership>(message) ||
        std::holds_alternative<JoinRequest>(message) ||
        std::holds_alternative<ShardState>(message) || std::holds_alternative<BlockData>(message);
    return repeatable && Chance(20) ? 2 : 1;
  }

  // As a service manager would, unless another process has the place.
  void Restart(const Process& process, double time) {
    simulation_.At(time, [this, &process] {
      if (!IsServer(process)) {
        simulation_.StartWorker(process.index).step_seconds = network_.Uniform(0.2, 1.2);
      } else if (&simulation_.server(process.index) == &process) {
        Log("start", simulation_.StartServer(process.index));
      }
    });
  }

  void OnExit(Process& process) {
    const Status outcome = process.outcome.value();
    Log("exit: " + Reason(outcome) + ":", process);
    const auto says = [&](const char* text) {
      return Reason(outcome).find(text) != std::string::npos;
    };
    const bool coordinator = &process == &simulation_.server(0);
    if (coordinator && outcome.ok() &&
        simulation_.coordinator().Summary(outcome).state == "finished") {
      audit_.CheckFinished();
      over_ = true;
    } else if (coordinator && (says("as there is no checkpoint") || says("has lost its weights"))) {
      CheckHopeless();
      over_ = true;
    } else if (outcome.ok() || absl::IsCancelled(outcome) || IsReplacement(outcome) ||
               (says("another run") && (audit_.disk_lost || StartedTwice())) ||
               (says("gave up") && !coordinator)) {
      if (IsReplacement(outcome) && &simulation_.server(process.index) != &process)
        audit_.paths.insert(process.index == 0 ? "old shard 0 fenced" : "old shard fenced");
      if (coordinator && outcome.ok()) audit_.paths.insert("stop");
      if (coordinator && says("another run"))
        simulation_.disks.output = std::make_shared<MemoryDisk>();
      Restart(process, Later(3));
    } else if (!IsServer(process) || &simulation_.server(process.index) == &process) {
      throw std::runtime_error("a process failed: " + Reason(outcome));
    }
  }

  bool StartedTwice() const {
    const std::string_view start = R"("event":"start")";
    return simulation_.log.find(start) != simulation_.log.rfind(start);
  }

  void CheckHopeless() {
    audit_.paths.insert("nothing to recover from");
    if (!Must(CheckpointNames(*simulation_.disks.output)).empty())
      throw std::runtime_error("a checkpoint was overlooked");
  }

  void Fault() {
    std::vector<Process*> alive;
    const bool shard = Chance(2);
    for (int index = 0; shard && index < simulation_.job.cluster.shards; ++index)
      alive.push_back(&simulation_.server(index));
    for (Worker& worker : simulation_.workers) {
      if (!shard) alive.push_back(&worker);
    }
    std::erase_if(alive, [](const Process* process) {
      return !process->alive || process->frozen || process->cut_off;
    });
    if (alive.empty()) return;
    Process& victim = *alive[network_.random() % alive.size()];
    switch (network_.random() % 8) {
      case 0:
      case 1:
      case 2:
        return Crash(victim);
      case 3:
        return Pause(victim, &Host::frozen, "freeze");
      case 4:
        return Pause(victim, &Host::cut_off, "cut off");
      case 5:
        Log("SIGTERM", victim);
        victim.told_to_leave = true;
        return;
      case 6:
        if (shard) return Log("stop at", victim), simulation_.coordinator().Stop("chaos");
        return Slow(static_cast<Worker&>(victim));
      default:
        if (shard) return Pause(victim, &Host::frozen, "freeze");
        Log("join beside", victim);
        simulation_.StartWorker(static_cast<int>(simulation_.workers.size()));
    }
  }

  void Crash(Process& victim) {
    const bool vanishes = Chance(3);
    Log(vanishes ? "vanish" : "kill", victim);
    simulation_.Kill(victim, vanishes ? Network::Exit::kVanished : Network::Exit::kKilled);
    if (&victim == &simulation_.server(0) && Chance(3)) LoseDisk();
    Restart(victim, Later(4));
  }

  void LoseDisk() {
    simulation_.log += "* and its disk\n";
    simulation_.disks.output = std::make_shared<MemoryDisk>();
    audit_.disk_lost = true;
  }

  // A shard may be replaced on another machine in the meantime.
  void Pause(Process& victim, bool Host::*how, const std::string& name) {
    Log(name, victim);
    victim.*how = true;
    const double end = Later(10);
    audit_.Excuse(end + 4);
    simulation_.At(end, [=, this, &victim] {
      Log("end of " + name, victim);
      victim.*how = false;
    });
    if (!IsServer(victim) || Chance(2)) return;
    simulation_.At(Later(end - network_.now()), [this, &victim] {
      if (&simulation_.server(victim.index) != &victim || !victim.alive) return;
      if (victim.index == 0) LoseDisk();
      Log("replace", simulation_.StartServer(victim.index));
    });
  }

  void Slow(Worker& victim) {
    Log("slow", victim);
    victim.step_seconds = network_.Uniform(3, 12);
    audit_.Excuse(network_.now() + 30);
    simulation_.At(Later(12), [&victim] { victim.step_seconds = 1; });
  }

  Simulation simulation_;
  Network& network_;
  Audit audit_;
  bool over_ = false;
};

}  // namespace

ChaosResult RunChaos(uint64_t seed, bool scripted) {
  return Chaos(RandomJob(seed, scripted), seed).Run();
}

}  // namespace weir::sim
