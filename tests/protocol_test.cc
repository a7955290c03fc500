#include <numeric>

#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/simulation.h"

namespace weir {
namespace {

void CheckFinished(Simulation& simulation) {
  for (int shard = 0; shard < simulation.job.cluster.shards; ++shard)
    Must(simulation.servers.node(shard).outcome());
  const std::vector<float> model = simulation.servers.Weights();
  for (size_t worker = 0; worker < simulation.workers.size(); ++worker) {
    Must(simulation.workers[worker].outcome);
    CHECK((simulation.Read(worker, &TensorView::job_weights) == model));
  }
}

void CheckAllFail(Simulation& simulation, const std::string& cause) {
  std::vector<Status> outcomes;
  for (const Simulation::Worker& worker : simulation.workers) outcomes.push_back(worker.outcome);
  for (int shard = 0; shard < simulation.job.cluster.shards; ++shard)
    outcomes.push_back(simulation.servers.node(shard).outcome());
  for (const Status& outcome : outcomes) {
    CAPTURE(Reason(outcome));
    CHECK(Reason(outcome).find(cause) != std::string::npos);
  }
}

// By the simulation's own record: how many steps the slowest worker with steps still to come was
// behind, at worst, when another began a step.
int64_t GreatestLead(const Simulation& simulation) {
  int64_t lead = 0;
  for (const Simulation::Worker& worker : simulation.workers) {
    for (int64_t done = 0; done < std::ssize(worker.began); ++done) {
      for (const Simulation::Worker& other : simulation.workers) {
        const int64_t pushed =
            std::ranges::upper_bound(other.pushed, worker.began[done]) - other.pushed.begin();
        if (pushed < std::ssize(other.pushed)) lead = std::max(lead, done - pushed);
      }
    }
  }
  return lead;
}

TEST_CASE("any job uses every sample once an epoch, keeps its bound, and ends with equal replicas",
          "[protocol]") {
  const uint64_t seed = GENERATE(range(0, 300));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto pick = [&](const std::string& key, const std::vector<const char*>& values) {
    return key + "=" + values[random() % values.size()];
  };
  const int64_t samples = 1 + static_cast<int64_t>(random() % 150);
  Simulation simulation(
      SmallJob({pick("consistency",
                     {"{mode: sync}", "{mode: async}", "{mode: ssp}", "{mode: ssp, staleness: 0}"}),
                pick("compression",
                     {"{ratio: 50}", "{threshold: 0.05}", "{type: bf16}", "{type: none}"}),
                pick("training.optimizer.placement", {"worker", "shard"}),
                pick("cluster.servers", {"1", "2", "6"}),
                pick("cluster.workers", {"1", "2", "3", "7"}), "training.epochs=3"}),
      samples, seed);
  simulation.most_delay = random() % 2 == 0 ? 0.01 : 5;
  simulation.ConnectAt(0, simulation.job.cluster.shards - 1, random() % 2 == 0 ? 0 : 30);
  for (Simulation::Worker& worker : simulation.workers)
    worker.step_seconds = 1 + static_cast<double>(random() % 5);
  simulation.Run();
  CheckFinished(simulation);

  std::vector<int> uses(3 * samples);
  int evaluations = 0;
  for (const Simulation::Worker& worker : simulation.workers) {
    CHECK(worker.client.checksum_mismatches() == 0);
    for (const Lease& lease : worker.leases) {
      for (int64_t i = 0; i < lease.count; ++i) ++uses.at(lease.begin + i);
      evaluations += lease.evaluate ? 1 : 0;
    }
  }
  CHECK(std::ranges::count(uses, 1) == 3 * samples);
  CHECK(evaluations == 2);  // the last epoch's comes with the end
  CHECK(simulation.servers.node(0).status().samples == 3 * samples);
  if (simulation.job.consistency.mode != Mode::kAsync)
    CHECK(GreatestLead(simulation) <= simulation.job.consistency.staleness);
}

TEST_CASE("in sync, the shares of every round add up to one, the last short round too",
          "[protocol]") {
  Simulation simulation(SmallJob(), 75, 1);  // rounds of 32, 32 and 11
  simulation.Run();
  for (size_t round = 0; round < 6; ++round) {
    float shares = 0;
    for (const Simulation::Worker& worker : simulation.workers)
      shares += worker.leases.at(round).share;
    CHECK(std::abs(shares - 1) < 1e-6);
  }
  CHECK(simulation.servers.node(0).status().steps == 6);
}

TEST_CASE("in sync, the order and timing of messages do not change a bit", "[protocol]") {
  const auto train = [](uint64_t seed, int copies) {
    Simulation simulation(SmallJob(), 200, seed);
    simulation.most_delay = 3;
    simulation.on_send = [&](size_t, const Envelope& envelope) {
      return std::holds_alternative<Push>(envelope.message) ? copies : 1;
    };
    simulation.Run();
    return simulation.servers.Weights();
  };
  CHECK((train(1, 1) == train(2, 1)));
  CHECK((train(1, 1) == train(3, 2)));  // and a push that comes twice is folded once
}

TEST_CASE("with one worker five times slower, ssp runs up to its bound and never past it",
          "[protocol]") {
  const int staleness = GENERATE(0, 1, 3);
  Simulation simulation(
      SmallJob({fmt::format("consistency={{mode: ssp, staleness: {}}}", staleness)}), 2000, 1);
  simulation.workers[2].step_seconds = 5;
  simulation.Run();
  CheckFinished(simulation);
  CHECK(GreatestLead(simulation) == staleness);
  CHECK(simulation.servers.node(0).status().max_staleness == staleness);
}

TEST_CASE("with one worker five times slower, async never waits for it and the others take more",
          "[protocol]") {
  Simulation simulation(SmallJob({"consistency.mode=async"}), 4000, 1);
  simulation.workers[2].step_seconds = 5;
  simulation.Run();
  CheckFinished(simulation);
  const auto steps = [&](size_t worker) {
    return static_cast<double>(simulation.workers[worker].leases.size());
  };
  for (const size_t fast : {0, 1, 3}) {
    CHECK(simulation.workers[fast].waited == 0);
    CHECK(steps(fast) / steps(2) > 4.5);
  }
}

TEST_CASE("the next gradient is taken at the replica plus everything unpublished", "[protocol]") {
  // Alone and with plain SGD, a worker's changes are either in its replica, with itself, or waiting
  // in the shard's residual. The last is empty when updates are float32.
  const std::string compression = GENERATE("{ratio: 1, threshold: 0.05}", "{type: none}");
  Simulation simulation(
      SmallJob({"compression=" + compression, "cluster.workers=1", "consistency.mode=ssp",
                "training.optimizer={lr: 0.1, placement: worker}"}),
      160, 1);
  simulation.most_delay = 4;
  std::vector<float> expected = simulation.Read(0, &TensorView::weights);
  simulation.on_step = [&](size_t) {
    CHECK(Difference(simulation.Read(0, &TensorView::weights), expected) < 1e-5);
    float* weight = expected.data();
    for (size_t tensor = 0; tensor < simulation.manifest.tensors.size(); ++tensor) {
      const int64_t begin = simulation.workers[0].leases.back().begin;
      for (const float g :
           RandomFloats(simulation.manifest.tensors[tensor].size(), 16 * begin + tensor))
        *weight++ -= 0.1F * g;
    }
  };
  simulation.Run();
  CHECK(simulation.servers.node(0).status().max_staleness == 3);
}

TEST_CASE("a replica that goes wrong is noticed and mended", "[protocol]") {
  Simulation simulation(SmallJob({"cluster.servers=1"}), GENERATE(64, 2000),
                        1);  // at the end, or on the way
  simulation.on_step = [&](size_t worker) {
    if (worker != 1 || simulation.workers[1].leases.size() != 2) return;
    const_cast<float*>(simulation.workers[1].client.replica().tensor(0).job_weights)[5] += 1;
  };
  simulation.Run();
  CheckFinished(simulation);
  CHECK(simulation.workers[1].client.checksum_mismatches() == 1);
}

TEST_CASE("a shard stops publishing while a worker has too much left to apply", "[protocol]") {
  Pacer pacer({.mode = Mode::kAsync}, 2);
  const Payload large = MakePayload(std::string(kMaxBacklogBytes / 8, '\0'));
  uint64_t published = 0;
  for (int64_t step = 1; step <= 36; ++step) {
    REQUIRE(Must(pacer.Accept(0, {.step = step})));
    REQUIRE(pacer.NextToFold().has_value());
    if (step == 20) {
      CHECK(published == 8);
      CHECK_FALSE(pacer.UpdateDue());
      CHECK(pacer.Laggards() == std::vector<size_t>{1});
      pacer.MarkApplied(1, published);
    }
    if (!pacer.UpdateDue()) continue;
    Update update{.payload = large};
    pacer.Publish(update);
    pacer.MarkApplied(0, published = update.version.number);
  }
  CHECK(published == 16);
}

TEST_CASE("acknowledgements do not grow with the cluster when workers move alike", "[protocol]") {
  std::vector<int64_t> before(500);
  std::iota(before.begin(), before.end(), 0);
  std::vector<int64_t> after = before;
  for (int64_t& step : after) ++step;
  CHECK(EncodeAcks(before, after).slots.empty());
  after[0] += 2;
  after[77] -= 1;
  const Acks acks = EncodeAcks(before, after);
  CHECK(acks.slots.size() == 2);
  for (size_t slot = 0; slot < before.size(); ++slot)
    REQUIRE(before[slot] + AdvanceOf(acks, slot) == after[slot]);
}

TEST_CASE("a peer that is lost or breaks the rules ends the job, and everyone names the cause",
          "[protocol]") {
  const auto [message, cause] = GENERATE(table<Message, std::string>({
      {Lost{"gone"}, "lost worker 1 on here: gone"},
      {Push{.term = 1, .step = 9},
       "worker 1 on here broke the protocol: it pushed step 9 out of turn"},
      {Push{.term = 2, .step = 3}, "it pushed in term 2"},
      {Push{.term = 1, .step = 3, .samples = 8, .payload = MakePayload("\xff")},
       "bad push from worker 1"},
      {Resend{99}, "does not hold block 99"},
      {Update{}, "a worker may not send"},
  }));
  const PeerId shard = GENERATE(0, 1);
  Simulation simulation(SmallJob(), 500, 1);
  simulation.on_send = [&, message = message](size_t worker, Envelope& envelope) {
    const auto* push = std::get_if<Push>(&envelope.message);
    if (worker == 1 && envelope.peer == shard && push != nullptr && push->step == 3)
      envelope.message = message;
    return 1;
  };
  simulation.Run();
  CheckAllFail(simulation, cause);
}

TEST_CASE("a worker that is alive but stuck is named at the step timeout", "[protocol]") {
  const std::string mode = GENERATE("sync", "ssp", "async");
  Simulation simulation(SmallJob({"consistency.mode=" + mode}), 500, 1);
  simulation.workers[3].step_seconds = 1000;
  simulation.Run();
  CheckAllFail(simulation,
               "gave up after waiting 1m00s for worker 3 on here (cluster.step_timeout)");
}

TEST_CASE("a job that cannot start says who is missing, and a server's own pause does not count",
          "[protocol]") {
  const Job job = SmallJob();
  CpuDevice device(1);
  Node node(job, 0, 1, device);
  node.Tick(0);
  node.Tick(1000);
  CHECK(node.phase() == Node::Phase::kWaiting);
  for (int tick = 0; tick < 3000; ++tick) node.Tick(1000 + 0.1 * tick);
  CHECK(Reason(node.outcome()) ==
        "gave up after waiting 5m00s for shard 1, 4 of 4 workers (cluster.start_timeout)");
}

TEST_CASE("a caller that does not belong is refused, and the job still waits", "[protocol]") {
  const Job job = SmallJob();
  Servers servers(job);
  const Hello good{
      .worker_id = 1, .settings = AgreedSettings(job), .manifest = SmallData(job, 10).manifest};
  REQUIRE(servers.Deliver(0, {0, good}, 0).empty());
  const auto refusal = [&](const std::function<void(Hello&)>& change) {
    Hello hello = good;
    hello.worker_id = 2;
    change(hello);
    const End end = std::get<End>(servers.Deliver(1, {0, hello}, 0).at(0).envelope.message);
    CHECK(end.kind == End::Kind::kRefused);
    return end.reason;
  };
  CHECK(refusal([](Hello& h) { h.protocol = 9; }).starts_with("it speaks protocol 9"));
  CHECK(refusal([](Hello& h) { h.run_id = 9; }) == "it holds the state of another run");
  CHECK(refusal([](Hello& h) { h.shard = 1; }).starts_with("it called shard 0 for shard 1"));
  CHECK(refusal([](Hello& h) {
          h.manifest->data_digest = 9;
        }).starts_with("the content of its data differs"));
  CHECK(
      refusal([](Hello& h) { h.manifest->tensors[0].shape[1] = 9; }) ==
      "it has tensor layers.0.weight (40 x 9), but the first worker has layers.0.weight (40 x 24)");
  CHECK(servers.node(0).status().waiting_for == "3 of 4 workers");
}

}  // namespace
}  // namespace weir
