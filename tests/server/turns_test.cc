// compression.turns and training.optimizer.adjust_rate.
#include "common/params/blocks/turns.h"

#include "tests/support/simulated_jobs.h"
#include "worker/client/noise_gain.h"

namespace weir {
namespace {

// The model has three large blocks, each of which has its turn in every fourth step.
std::vector<std::string> WithTurns(std::vector<std::string> overrides = {}) {
  overrides.insert(overrides.begin(),
                   {"compression={ratio: 250, turns: true}", "training.epochs=3",
                    "model.layers=[&a {dense: {units: 100}}, *a, *a, *a, dense: {units: 3}]"});
  return overrides;
}

int CountTurns(TurnClock& clock, size_t id, const std::vector<int64_t>& steps) {
  return static_cast<int>(std::ranges::count_if(steps, [&](int64_t step) {
    clock.Advance(step, step);
    return clock.Due(id, 4);
  }));
}

TEST_CASE("a block has one turn in each period, also if steps are skipped, repeated or late",
          "[turns]") {
  const size_t id = GENERATE(range(0, 6));
  TurnClock clock;
  CHECK(CountTurns(clock, id, {0, 1, 2, 3, 4, 5, 6, 7}) == 2);
  CHECK(CountTurns(clock, id, {9, 11, 13, 15}) == 2);
  CHECK(CountTurns(clock, id, {15, 2, 16, 16, 3, 17, 18, 19}) == 1);
  CHECK(CountTurns(clock, id, {0, 1, 2, 3, 4, 5, 6}) == 0);
  CHECK(CountTurns(clock, id, {7, 8, 9, 10}) == 1);  // it has followed the lower count
}

TEST_CASE("each step has about the same number of turns among the blocks of any shard", "[turns]") {
  const size_t shards = GENERATE(1, 2, 3, 4);
  TurnClock clock;
  for (int64_t step = 0; step < 16; ++step) {
    clock.Advance(step, step);
    int due = 0;
    for (size_t id = 0; id < 320 * shards; id += shards) due += clock.Due(id, 16) ? 1 : 0;
    CHECK(std::abs(due - 20) <= 3);
  }
}

struct Carried {
  double pushed = 0;
  double pulled = 0;
};

Carried CountBytes(const std::vector<std::string>& overrides, bool relayed) {
  Simulation simulation = Simulate(overrides, 640);
  if (relayed) simulation.UseRelays(2, 2);
  simulation.workers[0].step_seconds = 2.7;
  Carried bytes;
  simulation.on_send = [&](sim::Process& /*from*/, Envelope& envelope) {
    if (const auto* push = std::get_if<Push>(&envelope.message))
      bytes.pushed += static_cast<double>(Bytes(push->payload).size());
    if (const auto* update = std::get_if<Update>(&envelope.message))
      bytes.pulled += static_cast<double>(Bytes(update->payload).size());
    return 1;
  };
  simulation.Run();
  CheckEnded(simulation);
  return bytes;
}

TEST_CASE("turns take no more bytes than the ratio allows, in any mode", "[turns]") {
  const std::string mode = GENERATE("consistency.mode=sync", "consistency.mode=ssp",
                                    "consistency.mode=async", "consistency.staleness=auto");
  const bool relayed = GENERATE(false, true);
  CAPTURE(mode, relayed);
  const Carried even = CountBytes(WithTurns({mode, "compression.turns=false"}), relayed);
  const Carried in_turn = CountBytes(WithTurns({mode}), relayed);
  CHECK(in_turn.pushed < 1.05 * even.pushed);
  CHECK(in_turn.pushed > 0.85 * even.pushed);
  CHECK(in_turn.pulled < 1.05 * even.pulled);
  CHECK(in_turn.pulled > 0.5 * even.pulled);
}

TEST_CASE("in sync, a shard passes a block on in the round that brings it, also after a join",
          "[turns]") {
  Simulation simulation = Simulate(WithTurns({"cluster.servers=1", "cluster.workers=2"}), 240);
  simulation.At(4.5, [&] { simulation.StartWorker(2); });
  BlockStore& store = simulation.workers[0].client->replica().store();
  constexpr size_t kLargeBlock = 2;
  std::set<int64_t> pushed;
  std::set<int64_t> updated;
  const auto changes = [&](const Payload& payload) {
    DeltaSet deltas(store.blocks().size());
    Must(Decode(Bytes(payload), store.blocks_of(0), deltas));
    return deltas[kLargeBlock].entries.size() > store.blocks()[kLargeBlock].size / 20;
  };
  simulation.on_send = [&](sim::Process& /*from*/, Envelope& envelope) {
    const auto* push = std::get_if<Push>(&envelope.message);
    const auto* update = std::get_if<Update>(&envelope.message);
    if (push != nullptr && push->step > 18 && changes(push->payload)) pushed.insert(push->step);
    if (update != nullptr && update->acked > 18 && changes(update->payload))
      updated.insert(update->acked);
    return 1;
  };
  simulation.Run();
  CHECK(pushed.size() >= 3);
  CHECK(pushed == updated);
}

TEST_CASE("with both keys, sync gives the same bits in pieces, on other shards, and after a stop",
          "[turns]") {
  const std::string adam = "training.optimizer={type: adamw, adjust_rate: true}";
  // In an epoch's last round, two workers have no samples.
  Simulation whole = Simulate(WithTurns({adam}), 330);
  whole.Run();
  Simulation stopped = Simulate(WithTurns({adam, "cluster.servers=3"}), 330, 2);
  stopped.UsePieces(4);
  stopped.At(GENERATE(range(8, 13)) + 0.5, [&] { stopped.coordinator().Stop("test"); });
  stopped.Run();
  Simulation resumed = Simulate(WithTurns({adam, "cluster.servers=1"}), 330, 3, stopped.disks);
  resumed.Run();
  CheckEnded(resumed);
  CHECK(Uses(resumed)[0] == 0);
  CHECK((resumed.Weights() == whole.Weights()));
}

TEST_CASE("the rate rises to the root of the workers for noise, and stays for a steady gradient",
          "[turns]") {
  const Job job = SmallJob(WithTurns());
  CpuDevice device(1);
  const auto store =
      Must(BlockStore::Create(job, SmallData(job, 10).manifest, BlockStore::kAllShards, device));
  const bool noisy = GENERATE(false, true);
  NoiseGain gain;
  for (int64_t step = 1; step < 200; ++step) {
    for (size_t id = 0; id < store->blocks().size(); ++id) {
      std::ranges::copy(RandomFloats(store->blocks()[id].size, id + (noisy ? 16 * step : 0)),
                        store->arrays(id).gradient);
    }
    Must(gain.Observe(step, *store, device));
  }
  CHECK(std::abs(gain.Factor(0.25F) - (noisy ? 2 : 1)) < (noisy ? 0.2 : 1e-9));
  CHECK(gain.Factor(1) == 1);
}

TEST_CASE("both keys need their features, and are noted where they have no effect", "[turns]") {
  const std::string adam = "training.optimizer={type: adam, betas: [0.5, 0.9], adjust_rate: true}";
  CHECK(SmallJob(WithTurns({adam})).features.required == Features{kAdjustRate, kTurns});
  const Job on_shard = SmallJob(WithTurns({adam, "training.optimizer.placement=shard"}));
  CHECK(on_shard.features.required.empty());
  CHECK(on_shard.notes ==
        std::vector<std::string>{"compression.turns is ignored with placement shard",
                                 "training.optimizer.adjust_rate is ignored with an optimizer that "
                                 "sees the mean gradient"});
}

}  // namespace
}  // namespace weir
