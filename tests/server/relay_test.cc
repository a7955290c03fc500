// Workers that go through relays.
#include "common/protocol/bundles.h"
#include "tests/support/simulated_jobs.h"

namespace weir {
namespace {

bool IsFromRelay(const Simulation& simulation, const sim::Process& from) {
  return std::ranges::any_of(simulation.relays,
                             [&](const sim::RelayProcess& relay) { return &relay == &from; });
}

// Counts the bytes of payloads that relays and shards send each other, from `since` on.
struct LongLink {
  explicit LongLink(Simulation& simulation, double since = 0) {
    simulation.on_send = [this, &simulation, since](sim::Process& from, Envelope& envelope) {
      const auto* bundle = std::get_if<Bundle>(&envelope.message);
      const auto* push = std::get_if<Push>(&envelope.message);
      const auto* update = std::get_if<Update>(&envelope.message);
      if (simulation.network.now() < since) return 1;
      if (bundle != nullptr) (IsFromRelay(simulation, from) ? up : down) += Size(bundle->payload);
      if (push != nullptr) pushed += Size(push->payload);
      if (update != nullptr) pulled += Size(update->payload);
      if (std::holds_alternative<BlockData>(envelope.message) && IsFromRelay(simulation, from))
        ++blocks_served;
      for (size_t i = 0; bundle != nullptr && i < bundle->parts.size(); ++i)
        blocks_carried += std::holds_alternative<BlockData>(bundle->parts[i].message) ? 1 : 0;
      return 1;
    };
  }
  static double Size(const Payload& payload) { return static_cast<double>(Bytes(payload).size()); }

  double up = 0;
  double down = 0;
  double pushed = 0;  // by all workers
  double pulled = 0;
  int blocks_carried = 0;
  int blocks_served = 0;  // by relays to workers
};

size_t StepsBetween(const sim::Worker& worker, double begin, double end) {
  return std::ranges::count_if(worker.began,
                               [=](double time) { return time > begin && time < end; });
}

TEST_CASE("a relay's link carries one worker's bytes, and every replica is the model", "[relay]") {
  const std::string mode = GENERATE("sync", "ssp", "async");
  const std::string compression = GENERATE("{ratio: 10}", "{type: none}");
  CAPTURE(mode, compression);
  Simulation simulation =
      Simulate({"consistency.mode=" + mode, "compression=" + compression}, 2048);
  simulation.UseRelays(1, 1);
  const LongLink link(simulation);
  simulation.Run();
  CheckEnded(simulation);
  Must(simulation.relay(0).outcome.value());
  CHECK(std::ranges::count(Uses(simulation), 1) == 4096);
  CHECK(link.up == Approx(link.pushed / 4).epsilon(0.05));
  CHECK(link.down == Approx(link.pulled / 4).epsilon(0.01));
}

TEST_CASE("without compression, relays change the model only by rounding", "[relay]") {
  const std::string placement = GENERATE("worker", "shard");
  const auto train = [&](int relays) {
    Simulation simulation = Simulate(
        {"compression.type=none", "training.optimizer={lr: 0.1, placement: " + placement + "}"},
        200);
    simulation.UseRelays(relays, 2);
    simulation.Run();
    CheckEnded(simulation);
    return simulation.Weights();
  };
  CHECK_THAT(train(2), Catch::Approx(train(0)).margin(1e-5));
}

TEST_CASE("in sync, the timing of a relay's messages does not change a bit", "[relay]") {
  const auto train = [](double most_delay) {
    Simulation simulation = Simulate({"compression.ratio=10"}, 400);
    simulation.UseRelays(2, 2);
    simulation.Run([&] { return !simulation.workers[0].leases.empty(); });
    simulation.network.most_delay = most_delay;
    simulation.Run();
    CheckEnded(simulation);
    return simulation.Weights();
  };
  CHECK((train(0) == train(2)));
}

TEST_CASE("no block crosses the long link for a joiner or for a restarted relay", "[relay]") {
  Simulation simulation = Simulate({"compression.ratio=100", "consistency.mode=ssp"}, 2000);
  simulation.UseRelays(1, 2);
  const LongLink link(simulation);
  simulation.At(40, [&] { simulation.StartWorker(4); });
  simulation.At(60.1, [&] {
    simulation.Kill(simulation.relay(0));
    simulation.StartRelay(0);
  });
  simulation.Run();
  CheckEnded(simulation);
  CHECK(link.blocks_served > 0);
  CHECK(link.blocks_carried == 0);
  // The relay's three workers are admitted in any order, each five steps after the one before.
  for (const sim::Worker& worker : simulation.workers) CHECK(StepsBetween(worker, 75, 85) >= 9);
}

TEST_CASE("a region that is killed or cut off loses no sample, and the other goes on", "[relay]") {
  const std::string mode = GENERATE("sync", "ssp", "async");
  const bool cut_off = GENERATE(false, true);
  CAPTURE(mode, cut_off);
  Simulation simulation = Simulate({"consistency.mode=" + mode}, 3000);
  simulation.UseRelays(2, 2);
  if (cut_off) {
    simulation.At(20, [&] { simulation.relay(0).cut_off = true; });
    simulation.At(80, [&] { simulation.relay(0).cut_off = false; });
  }
  for (int time = 20; !cut_off && time <= 80; time += 20) {
    simulation.At(time, [&] { simulation.Kill(simulation.relay(0)); });
    simulation.At(time + 1, [&] { simulation.StartRelay(0); });
  }
  simulation.Run();
  CheckEnded(simulation);
  CHECK(std::ranges::count(Uses(simulation), 0) == 0);
  // A silent link is given up after cluster.worker_timeout, which is 10 s.
  CHECK(StepsBetween(simulation.workers[1], 20, 80) >= (cut_off && mode != "async" ? 47 : 57));
  CHECK(StepsBetween(simulation.workers[0], 100, 120) >= 19);
}

TEST_CASE("a relay without workers gets no updates, but serves the next worker", "[relay]") {
  Simulation simulation = Simulate({"compression.ratio=100", "consistency.mode=ssp"}, 2000);
  simulation.UseRelays(1, 4);
  simulation.At(10.1, [&] { simulation.Kill(simulation.workers[0]); });
  const LongLink link(simulation, /*since=*/22);
  simulation.Run([&] { return simulation.network.now() > 60; });
  CHECK(link.down == 0);
  simulation.StartWorker(0);
  simulation.Run();
  CheckEnded(simulation);
  Must(simulation.relay(0).outcome.value());
  CHECK(StepsBetween(simulation.workers[4], 70, 80) >= 9);
}

TEST_CASE("one stuck worker behind a relay is removed, and not its whole region", "[relay]") {
  Simulation simulation = Simulate({"cluster.step_timeout=8s"}, 2000);
  simulation.UseRelays(1, 1);
  simulation.At(5.5, [&] { simulation.workers[2].step_seconds = 30; });
  simulation.At(10, [&] { simulation.workers[2].step_seconds = 1; });
  simulation.Run();
  CheckEnded(simulation);
  CHECK(simulation.events.count("idle") == 1);
  CHECK(simulation.Said("going on without worker 2 on here behind relay 0"));
}

TEST_CASE("a first caller with the wrong model does not keep a relay from the job", "[relay]") {
  Simulation simulation = Simulate({"cluster.workers=2"}, 2000);
  simulation.Run([&] { return simulation.network.now() > 5; });
  simulation.StartRelay(0);
  sim::Worker& wrong = simulation.StartWorker(2);
  Manifest other = simulation.manifest;
  other.tensors[0].shape[0] += 1;
  wrong.client =
      Must(Client::Create(simulation.job, other, wrong.id, {"wrong"}, simulation.device));
  simulation.At(GENERATE(5.1, 5.26, 8.0), [&] { simulation.StartWorker(3); });
  simulation.Run();
  INFO(simulation.log);
  CHECK(Says(wrong.outcome, "refused worker wrong"));
  CHECK(simulation.workers[3].leases.size() > 100);
  CHECK((simulation.Read(3, &TensorView::job_weights) == simulation.Weights()));
}

TEST_CASE("a relay whose link cannot keep up tells its workers why", "[relay]") {
  Simulation simulation = Simulate(
      {"cluster.servers=1", "cluster.workers=2", "compression.type=bf16", "consistency.mode=ssp"},
      100'000);
  simulation.Run([&] { return simulation.network.now() > 10; });
  simulation.StartRelay(0).bytes_per_second = 2000;
  simulation.StartWorker(2);
  simulation.Run([&] { return simulation.network.now() > 100; });
  INFO(simulation.log);
  CHECK(StepsBetween(simulation.workers[0], 10, 100) >= 85);
  CHECK(simulation.Said("does not let this worker join, because its link is too slow"));
}

TEST_CASE("a sum still counts if the worker whose push carries it is removed", "[relay]") {
  ConsistencyGate gate({});
  gate.SetParticipants({{1, 1, 1}, {2, 1, 1}, {3, 1, 1}});
  Must(gate.Arriving(2, 1, 1))->summed = true;
  gate.Accept(2, {.incarnation = 1, .step = 1});
  CHECK(gate.TakeReady().empty());
  gate.SetParticipants({{1, 1, 1}, {3, 1, 1}});
  const std::vector<ConsistencyGate::QueuedPush> ready = gate.TakeReady();
  REQUIRE(ready.size() == 1);
  CHECK(ready[0].deltas.summed);
}

TEST_CASE("bundles keep each link's order, and carry a shared payload once", "[relay]") {
  const Payload shared = MakePayload("update");
  BundleWriter writer;
  for (uint64_t link = 0; link < 300; ++link) {
    writer.Add(link, LinkTest());
    writer.Add(link, Update{.acked = static_cast<int64_t>(link), .payload = shared});
  }
  writer.Add(7, BlockData{.payload = MakePayload("block")});
  BundleReader reader;
  std::map<uint64_t, std::string> received;
  size_t bytes = 0;
  for (const Bundle& bundle : writer.Take()) {
    bytes += Bytes(bundle.payload).size();
    for (Envelope& envelope : reader.Unpack(bundle)) {
      const Payload* payload = PayloadOf(envelope.message);
      received[envelope.peer] += payload != nullptr ? Bytes(*payload) : "test,";
    }
  }
  CHECK(bytes == 11);
  for (uint64_t link = 0; link < 300; ++link)
    CHECK(received[link] == (link == 7 ? "test,updateblock" : "test,update"));
}

}  // namespace
}  // namespace weir
