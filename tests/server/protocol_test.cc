#include "selftest/servers.h"
#include "tests/support/simulated_jobs.h"

namespace weir {
namespace {

// Returns the greatest number of steps by which the slowest worker was behind when another began a
// step. It uses the simulation's record, and ignores workers that have taken their last step.
int64_t GreatestLead(const Simulation& simulation) {
  int64_t lead = 0;
  for (const sim::Worker& worker : simulation.workers) {
    for (int64_t done = 0; done < std::ssize(worker.began); ++done) {
      for (const sim::Worker& other : simulation.workers) {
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
  Simulation simulation = Simulate(
      {pick("consistency",
            {"{mode: sync}", "{mode: async}", "{mode: ssp}", "{mode: ssp, staleness: 0}"}),
       pick("compression",
            {"{ratio: 50}", "{ratio: auto}", "{threshold: 0.05}", "{type: bf16}", "{type: none}"}),
       pick("training.optimizer.placement", {"worker", "shard"}),
       pick("cluster.servers", {"1", "2", "6"}), pick("cluster.workers", {"1", "2", "3", "7"}),
       "training.epochs=3"},
      samples, seed);
  simulation.network.most_delay = random() % 2 == 0 ? 0.01 : 5;
  simulation.workers[0].frozen = true;
  simulation.At(random() % 2 == 0 ? 0 : 30, [&] { simulation.workers[0].frozen = false; });
  for (sim::Worker& worker : simulation.workers)
    worker.step_seconds = 1 + static_cast<double>(random() % 5);
  simulation.Run();
  CheckEnded(simulation);

  std::vector<int> uses(3 * samples);
  int evaluations = 0;
  for (const sim::Worker& worker : simulation.workers) {
    CHECK(worker.client->checksum_mismatches() == 0);
    for (const Lease& lease : worker.leases) {
      for (int64_t i = 0; i < lease.count; ++i) ++uses.at(lease.begin + i);
      evaluations += lease.evaluate ? 1 : 0;
    }
  }
  CHECK(std::ranges::count(uses, 1) == 3 * samples);
  CHECK(evaluations == 2);  // the last epoch's comes with the end
  CHECK(simulation.coordinator().status().samples == 3 * samples);
  if (simulation.job.consistency.mode == Mode::kSsp)
    CHECK(GreatestLead(simulation) <= simulation.job.consistency.staleness);
}

TEST_CASE("in sync, the shares of every round add up to one, the last short round too",
          "[protocol]") {
  Simulation simulation = Simulate({}, 75, 1);  // rounds of 32, 32 and 11
  simulation.Run();
  const Plan plan(simulation.job.training, 75, 4);
  for (int64_t round = 0; round < 6; ++round) {
    float shares = 0;
    for (const sim::Worker& worker : simulation.workers) {
      for (const Lease& lease : worker.leases)
        shares += plan.StepAt(lease.begin) == round ? lease.share : 0;
    }
    CHECK(std::abs(shares - 1) < 1e-6);
  }
  CHECK(simulation.coordinator().status().steps == 6);
}

TEST_CASE("in sync, the order and timing of messages do not change a bit", "[protocol]") {
  const auto train = [](uint64_t seed, int copies) {
    Simulation simulation = Simulate({}, 200, seed);
    simulation.network.most_delay = 3;
    simulation.on_send = [&](const sim::Process&, const Envelope& envelope) {
      return std::holds_alternative<Push>(envelope.message) ? copies : 1;
    };
    simulation.Run();
    return simulation.Weights();
  };
  CHECK((train(1, 1) == train(2, 1)));
  CHECK((train(1, 1) == train(3, 2)));  // and a push that comes twice is aggregated once
}

TEST_CASE("with one worker five times slower, ssp runs up to its bound and never past it",
          "[protocol]") {
  const int staleness = GENERATE(0, 1, 3);
  Simulation simulation =
      Simulate({fmt::format("consistency={{mode: ssp, staleness: {}}}", staleness)}, 2000, 1);
  simulation.workers[2].step_seconds = 5;
  simulation.Run();
  CheckEnded(simulation);
  CHECK(GreatestLead(simulation) == staleness);
  CHECK(simulation.coordinator().status().max_staleness == staleness);
}

TEST_CASE("with one worker five times slower, async never waits for it and the others take more",
          "[protocol]") {
  Simulation simulation = Simulate({"consistency.mode=async"}, 4000, 1);
  simulation.workers[2].step_seconds = 5;
  simulation.Run();
  CheckEnded(simulation);
  const auto steps = [&](size_t worker) {
    return static_cast<double>(simulation.workers[worker].leases.size());
  };
  for (const size_t fast : {0, 1, 3}) {
    CHECK(simulation.workers[fast].waited == 0);
    CHECK(steps(fast) / steps(2) > 4.5);
  }
}

TEST_CASE("the next gradient is taken at the replica plus the residual and pushes in flight",
          "[protocol]") {
  // Alone and with plain SGD, a worker's changes are either in its replica, with itself, or waiting
  // in the shard's residual. The last is empty when updates are float32.
  const std::string compression = GENERATE("{ratio: 1, threshold: 0.05}", "{type: none}");
  Simulation simulation =
      Simulate({"compression=" + compression, "cluster.workers=1", "consistency.mode=ssp",
                "training.optimizer={lr: 0.1, placement: worker}"},
               160, 1);
  simulation.network.most_delay = 4;
  std::vector<float> expected = simulation.Read(0, &TensorView::weights);
  simulation.on_step = [&](const sim::Worker&) {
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
  CHECK(simulation.coordinator().status().max_staleness == 3);
}

TEST_CASE("a replica that goes wrong is noticed and fetched again", "[protocol]") {
  Simulation simulation =
      Simulate({"cluster.servers=1"}, GENERATE(64, 2000), 1);  // at the end, or on the way
  simulation.on_step = [&](const sim::Worker& worker) {
    if (worker.index != 1 || simulation.workers[1].leases.size() != 2) return;
    const_cast<float*>(simulation.workers[1].client->replica().tensor(0).job_weights)[5] += 1;
  };
  simulation.Run();
  CheckEnded(simulation);
  CHECK(simulation.workers[1].client->checksum_mismatches() == 1);
}

TEST_CASE("a job that cannot start says who is missing, and a server's own pause does not count",
          "[protocol]") {
  const Job job = SmallJob();
  CpuDevice device(1);
  Node node(job, 0, IdGenerator(1, 0), device);
  node.Tick(0);
  node.Tick(1000);
  CHECK_FALSE(node.outcome().has_value());
  for (int tick = 0; tick < 3000; ++tick) node.Tick(1000 + 0.1 * tick);
  CHECK(Reason(node.outcome().value()) ==
        "gave up after waiting 5m00s for shard 1, 4 of 4 workers (cluster.start_timeout)");
}

TEST_CASE("a caller that does not belong is refused, and the job still waits", "[protocol]") {
  const Job job = SmallJob();
  Servers servers(job);
  const Hello good{
      .id = 1, .settings = AgreedSettings(job), .manifest = SmallData(job, 10).manifest};
  REQUIRE(servers.Deliver(0, {0, good}, 0).empty());
  const auto refusal = [&](const std::function<void(Hello&)>& change) {
    Hello hello = good;
    hello.id = 2;
    change(hello);
    const End end = std::get<End>(servers.Deliver(1, {0, hello}, 0).at(0).envelope.message);
    CHECK(end.kind == End::Kind::kRefused);
    return end.reason;
  };
  CHECK(refusal([](Hello& h) { h.protocol = 9; }).starts_with("it speaks protocol 9"));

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
