#include "tests/sim/chaos.h"

#include "common/protocol/ending.h"
#include "tests/sim/audit.h"
#include "tests/sim/table_audit.h"
#include "tests/support/fixtures.h"

namespace weir::sim {
namespace {

constexpr double kFaultSeconds = 40;

struct CompressionChoice {
  const char* yaml;
  int64_t block_size = Audit::kMostPushes + 16;
};

// The audit needs each update to have room for all pushes since the last one. A small block always
// sends at least 2% of its entries, which is enough.
constexpr std::array<CompressionChoice, 10> kCompressions = {{
    {"{ratio: 1}"},  // the budget allows float32
    {"{ratio: 2}"},  // the budget allows bfloat16
    {"{ratio: 20}"},
    {"{ratio: 1000, adjust_momentum: false}"},
    {"{ratio: 500}", 8448},  // a shard tracks candidates only in a block this large
    {"{ratio: auto}"},
    {"{ratio: auto, max_ratio: 100}"},
    {"{threshold: 0.001}"},
    {"{type: bf16}"},
    {"{type: none}"},
}};

Job RandomJob(uint64_t seed, bool scripted, bool regions, const CompressionChoice& compression) {
  std::mt19937 random(seed);
  const auto pick = [&](const std::vector<const char*>& values) {
    return values[random() % values.size()];
  };
  Job job = SmallJob(
      {fmt::format(
           "consistency={}",
           pick({"{mode: sync}", "{mode: async}",
                 regions && seed % 3 != 0 ? "{staleness: auto}" : "{mode: ssp, staleness: 2}"})),
       fmt::format("compression={}", compression.yaml),
       fmt::format("checkpoint={{keep: 2, every: {}}}", pick({"3s", "7", "1h"})),
       fmt::format(
           "training={{epochs: 3, batch_size: 4, optimizer: {{{}}}}}",
           pick({"placement: worker", "placement: worker, type: adam", "placement: shard"})),
       "cluster={worker_timeout: 2s, step_timeout: 6s, start_timeout: 200s}"});
  // This job pauses to validate, and never runs out of patience.
  if (seed % 4 == 3) job.training.early_stopping = {.patience = 1000}, job.training.eval_every = 5;
  if (scripted) job.scripted = true, job.training = {.batch_size = 1};
  job.cluster.shards = 1 + static_cast<int>(random() % 3);
  job.cluster.servers.resize(job.cluster.shards, {"there", 1});
  job.cluster.workers = 1 + static_cast<int>(random() % (regions ? 6 : 4));
  job.cluster.min_workers = random() % 4 == 0 ? std::min(2, job.cluster.workers) : 1;
  return job;
}

int64_t Samples(const Job& job, uint64_t seed) {
  return int64_t{45} * job.cluster.workers + static_cast<int64_t>(seed % 7);
}

class Chaos {
 public:
  Chaos(const Job& job, const Manifest& manifest, uint64_t seed, bool regions)
      : simulation_(job, manifest, seed, std::nullopt,
                    {.samples = Samples(job, seed), .batch_size = 4, .epochs = 3, .most_lead = 2}),
        network_(simulation_.network),
        audit_(simulation_) {
    simulation_.UsePieces(1 + seed % 5);
    if (regions) {
      const int relays = Chance(2) ? 1 : 2;
      simulation_.UseRelays(relays, Chance(2) ? relays : relays + 1);
      simulation_.measures_waiting = true;
      for (RelayProcess& relay : simulation_.relays)
        relay.delay = Chance(2) ? 0 : network_.Uniform(0, 1.5);
    }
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
    if (simulation_.causes.contains(Cause::kSlowWorker)) audit_.paths.insert("slow worker idles");
    if (simulation_.causes.contains(Cause::kToldToLeave)) audit_.paths.insert("leaving");
    if (simulation_.causes.contains(Cause::kSlowLink)) audit_.paths.insert("slow link refused");
    if (network_.silent_links > 0) audit_.paths.insert("silence");
    return {"", audit_.paths};
  }

 private:
  bool Chance(int one_in) { return network_.random() % one_in == 0; }
  double Later(double most) { return network_.now() + network_.Uniform(0, most); }
  void Log(const std::string& what, const Process& process) {
    simulation_.log += fmt::format("{:.2f} * {} {} {}\n", network_.now(), what,
                                   IsServer(process)  ? "shard"
                                   : IsRelay(process) ? "relay"
                                                      : "worker",
                                   process.index);
  }
  bool IsServer(const Process& process) const {
    return std::ranges::any_of(simulation_.servers,
                               [&](const Server& server) { return &server == &process; });
  }
  bool IsRelay(const Process& process) const {
    return std::ranges::any_of(simulation_.relays,
                               [&](const RelayProcess& relay) { return &relay == &process; });
  }

  int OnSend(Process& from, Envelope& envelope) {
    audit_.OnSend(from, envelope);
    Message& message = envelope.message;
    // Some workers pose as a release that has neither pieces nor link trials.
    if (auto* hello = std::get_if<Hello>(&message);
        hello != nullptr && hello->id % 7 == 0 && !from.relay && !hello->from_relay &&
        !HasTables(simulation_.manifest.metadata) && !simulation_.job.consistency.automatic)
      hello->features.supported = {kScriptControl};
    // Simulated workers measure no time, so the overhead that steers `ratio: auto` is made up.
    if (auto* push = std::get_if<Push>(&message); push != nullptr && push->ratio != 0)
      push->overhead = static_cast<float>(network_.Uniform(0, 40) / push->ratio);
    const bool repeatable =
        std::holds_alternative<Push>(message) || std::holds_alternative<Membership>(message) ||
        (std::holds_alternative<Piece>(message) && !IsServer(from) && !IsRelay(from)) ||
        std::holds_alternative<JoinRequest>(message) ||
        std::holds_alternative<RowGradients>(message) ||
        std::holds_alternative<ShardState>(message) || std::holds_alternative<BlockData>(message);
    return repeatable && Chance(20) ? 2 : 1;
  }

  // Restarts a process as a service manager would, unless another has already replaced it.
  void Restart(const Process& process, double time) {
    simulation_.At(time, [this, &process] {
      if (IsRelay(process)) {
        Log("start", simulation_.StartRelay(process.index));
      } else if (!IsServer(process)) {
        simulation_.StartWorker(process.index).step_seconds = network_.Uniform(0.2, 1.2);
      } else if (&simulation_.server(process.index) == &process) {
        Log("start", simulation_.StartServer(process.index));
      }
    });
  }

  void OnExit(Process& process) {
    const Status outcome = process.outcome.value();
    Log("exit: " + Reason(outcome) + ":", process);
    const Cause cause = CauseOf(outcome);
    const bool coordinator = &process == &simulation_.server(0);
    if (coordinator && outcome.ok() &&
        simulation_.coordinator().Summary(outcome).state == "finished") {
      audit_.CheckFinished();
      if (HasTables(simulation_.manifest.metadata)) CheckRowsAtEnd(simulation_);
      over_ = true;
    } else if (coordinator && cause == Cause::kWeightsLost) {
      CheckUnrecoverable();
      over_ = true;
    } else if (outcome.ok() || cause == Cause::kToldToLeave || IsReplacement(outcome) ||
               (cause == Cause::kOtherRun &&
                (audit_.disk_lost || simulation_.events.count("start") > 1)) ||
               ((cause == Cause::kTimedOut || cause == Cause::kWeightsLost) && !coordinator)) {
      if (IsReplacement(outcome) && &simulation_.server(process.index) != &process)
        audit_.paths.insert(process.index == 0 ? "old shard 0 fenced" : "old shard fenced");
      if (coordinator && outcome.ok()) audit_.paths.insert("stop");
      if (coordinator && cause == Cause::kOtherRun)
        simulation_.disks.output = std::make_shared<MemoryDisk>();
      Restart(process, Later(3));
    } else if (!IsServer(process) || &simulation_.server(process.index) == &process) {
      throw std::runtime_error("a process failed: " + Reason(outcome));
    }
  }

  void CheckUnrecoverable() {
    audit_.paths.insert("nothing to recover from");
    if (!Must(CheckpointNames(*simulation_.disks.output)).empty())
      throw std::runtime_error("a checkpoint was overlooked");
  }

  void Fault() {
    if (!simulation_.relays.empty() && Chance(3)) return RelayFault();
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
        Join();
    }
  }

  void RelayFault() {
    RelayProcess& victim =
        simulation_.relay(static_cast<int>(network_.random() % simulation_.network.relays.size()));
    if (!victim.alive || victim.frozen || victim.cut_off) return;
    audit_.AllowLateWorkers(network_.now() + 10);  // its workers cannot reach a shard without it
    switch (network_.random() % 5) {
      case 0:
        return Pause(victim, &Host::frozen, "freeze");
      case 1:
        return Pause(victim, &Host::cut_off, "cut off");
      case 2:
        Log("SIGTERM", victim);
        victim.told_to_leave = true;
        return;
      default:
        Crash(victim);
    }
  }

  // Half of the joiners have a slow link at first.
  void Join() {
    Worker& joiner = simulation_.StartWorker(static_cast<int>(simulation_.workers.size()));
    if (Chance(2)) return;
    joiner.bytes_per_second = network_.Uniform(2e3, 5e4);
    const double end = Later(30);
    audit_.AllowLateWorkers(end + 60);
    simulation_.At(end, [&joiner] { joiner.bytes_per_second = HUGE_VAL; });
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

  // Freezes a process or cuts it off for a while. A shard may be replaced during that time.
  void Pause(Process& victim, bool Host::*how, const std::string& name) {
    Log(name, victim);
    victim.*how = true;
    const double end = Later(10);
    audit_.AllowLateWorkers(end + 4);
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
    audit_.AllowLateWorkers(network_.now() + 30);
    simulation_.At(Later(12), [&victim] { victim.step_seconds = 1; });
  }

  Simulation simulation_;
  Network& network_;
  Audit audit_;
  bool over_ = false;
};

}  // namespace

ChaosResult RunChaos(uint64_t seed, bool scripted, bool regions, bool tables) {
  std::mt19937_64 random(~seed);
  const CompressionChoice& compression = kCompressions[random() % kCompressions.size()];
  Job job = RandomJob(seed, scripted, regions, compression);
  const int blocks_per_shard = 2 + static_cast<int>(random() % 2);
  Manifest manifest =
      Audit::MakeManifest(job, Samples(job, seed), blocks_per_shard, compression.block_size);
  if (tables) {
    job.tables.copies = random() % 4 == 0 ? 1 : 2;
    AddSampleTable(manifest, /*max_rows=*/random() % 4 == 0 ? 60 : 0);
  }
  ChaosResult result = Chaos(job, manifest, seed, regions).Run();
  result.settings = {fmt::format("compression: {}", compression.yaml),
                     fmt::format("mode: {}", NameOf(job.consistency.mode)),
                     fmt::format("placement: {}", NameOf(job.training.optimizer.placement)),
                     fmt::format("blocks a shard: {}", blocks_per_shard)};
  return result;
}

}  // namespace weir::sim
