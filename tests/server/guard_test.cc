// Huge changes, a loss that diverges, and the checkpoint that is spared for it.
#include "common/job/divergence.h"
#include "server/control/loss_monitor.h"
#include "tests/support/simulated_jobs.h"

namespace weir {
namespace {

using Health = LossMonitor::Health;

// Makes one gradient of worker 1 huge in these of its steps.
void SpoilSteps(Simulation& simulation, const std::set<size_t>& steps, size_t tensor, float value) {
  simulation.on_step = [=](sim::Worker& worker) {
    if (worker.index == 1 && steps.contains(worker.leases.size()))
      worker.client->replica().tensor(tensor).gradient[1] = value;
  };
}

float LargestMagnitude(const std::vector<float>& values) {
  return std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); }));
}

TEST_CASE("a huge change reaches neither the model nor a residual, and its worker is named",
          "[guard]") {
  const std::string setting =
      GENERATE("consistency.mode=sync", "consistency.mode=ssp", "consistency.mode=async",
               "compression.type=none", "training.optimizer.placement=shard");
  const size_t tensor = GENERATE(0, 2, 3);
  const float value = GENERATE(1e8F, 1e17F);
  CAPTURE(setting, tensor, value);
  Simulation simulation = Simulate({setting}, 640);
  simulation.UsePieces(4);
  SpoilSteps(simulation, {10}, tensor, value);
  simulation.Run();
  CheckEnded(simulation);
  CHECK(LargestMagnitude(simulation.Weights()) < 20);
  CHECK(LargestMagnitude(simulation.Read(1, &TensorView::weights)) < 20);
  const JobStatus status = simulation.coordinator().status();
  CHECK(status.refused_pushes == 1);
  CHECK(status.skipped_steps == 0);
  CHECK_THAT(status.warnings.at(0), Catch::Contains("the push of worker 1 on here was refused"));
  CHECK(simulation.events.count("refusal") == 1);
}

TEST_CASE("a lone worker's refused step finishes the update that its first pieces began",
          "[guard]") {
  Simulation simulation = Simulate({"cluster.workers=1", "cluster.servers=1"}, 200);
  simulation.UsePieces(4);
  simulation.on_step = [](sim::Worker& worker) {
    if (worker.leases.size() == 10) worker.client->replica().tensor(3).gradient[1] = 1e9;
  };
  simulation.Run();
  CheckEnded(simulation);
  CHECK(simulation.coordinator().status().refused_pushes == 1);
  CHECK(LargestMagnitude(simulation.Weights()) < 20);
}

TEST_CASE("a worker with three refusals in a hundred steps leaves, and the others finish",
          "[guard]") {
  const bool close_together = GENERATE(true, false);
  Simulation simulation = Simulate({}, 4000);
  SpoilSteps(simulation, {10, 50, close_together ? 90U : 200U}, 0, 1e9);
  simulation.Run();
  if (close_together)
    CHECK(IsDivergence(std::exchange(simulation.workers[1].outcome, std::nullopt).value()));
  CheckEnded(simulation);
  CHECK(simulation.coordinator().status().refused_pushes == 3);
}

TEST_CASE("with `guard: false` a huge change is applied", "[guard]") {
  Simulation simulation = Simulate({"guard=false"}, 640);
  SpoilSteps(simulation, {10}, 0, 1e8);
  simulation.Run();
  CHECK(LargestMagnitude(simulation.Weights()) > 1e4);
  CHECK(simulation.coordinator().status().warnings.empty());
}

TEST_CASE("rotation spares a checkpoint from before the loss rose", "[guard]") {
  const int keep = GENERATE(1, 3);
  const int every = GENERATE(1, 7, 30);
  const double late_loss = GENERATE(80.0, 1e12);
  CAPTURE(keep, every, late_loss);
  Simulation simulation =
      Simulate({fmt::format("checkpoint={{keep: {}, every: {}}}", keep, every)}, 4800);
  simulation.loss = [&](const sim::Worker& worker) {
    return worker.leases.size() > 150 ? late_loss : 8.0;
  };
  simulation.Run();
  INFO(simulation.log);
  const Status outcome = simulation.server(0).outcome.value();
  CHECK(IsDivergence(outcome) == (late_loss > 1e6));
  const JobStatus summary = simulation.coordinator().Summary(outcome);
  CHECK(summary.diverging);

  const std::vector<std::string> names = Must(CheckpointNames(*simulation.disks.output));
  CHECK(std::ssize(names) <= keep + 2);
  const auto named = std::ranges::find_if(names, [&](const std::string& name) {
    return summary.warnings.at(0).find(name) != std::string::npos;
  });
  REQUIRE(named != names.end());
  const int64_t position =
      Must(CheckpointReader::Open(simulation.disks.output, *named)).info().position;
  CHECK(position <= 150L * 32);
  CHECK(position >= 80L * 32);
}

Health WorstHealth(const std::function<double(int step, std::mt19937& random)>& loss,
                   unsigned seed) {
  std::mt19937 random(seed);
  LossMonitor monitor;
  Health worst = Health::kGood;
  for (int step = 0; step < 5000; ++step) {
    monitor.Record(loss(step, random), 32);
    worst = std::max(worst, monitor.health());
  }
  monitor.JudgeRest();
  return std::max(worst, monitor.health());
}

TEST_CASE("noisy, negative and briefly rising losses are not called diverging", "[guard]") {
  const unsigned seed = GENERATE(range(0U, 20U));
  const auto noisy = [](int step, std::mt19937& random) {
    return 1e6 / (1 + step / 100.0) * std::lognormal_distribution(0.0, 0.5)(random);
  };
  const auto negative = [](int step, std::mt19937& random) {
    return -0.01 * step + std::normal_distribution(0.0, 0.2)(random);
  };
  const auto spike = [](int step, std::mt19937& /*random*/) {
    return step == 0 ? 2.3 : step / 30 == 50 ? 9 : 0.3;
  };
  CHECK(WorstHealth(noisy, seed) < Health::kDiverging);
  CHECK(WorstHealth(negative, seed) < Health::kDiverging);
  CHECK(WorstHealth(spike, seed) < Health::kDiverging);
}

TEST_CASE("a loss that returns to chance diverges, and one that explodes is ruined", "[guard]") {
  const auto relapse = [](int step, std::mt19937& /*random*/) {
    return step == 0 || step > 3000 ? 2.3 : 0.3;
  };
  const auto explosion = [](int step, std::mt19937& /*random*/) { return step < 2 ? 2.3 : 1e14; };
  CHECK(WorstHealth(relapse, 0) == Health::kDiverging);
  CHECK(WorstHealth(explosion, 0) == Health::kRuined);
}

TEST_CASE("a huge loss on a few batches diverges if it keeps coming", "[guard]") {
  const int every = GENERATE(5, 30, 50);
  const auto recurring = [every](int step, std::mt19937& /*random*/) {
    return step > 100 && step % every == 0 ? 1e30 : 0.7;
  };
  const auto once = [](int step, std::mt19937& /*random*/) { return step == 200 ? 1e30 : 0.7; };
  CHECK(WorstHealth(recurring, 0) == Health::kDiverging);
  CHECK(WorstHealth(once, 0) == Health::kSuspect);
}

TEST_CASE("a classifier that ends worse than it began diverges", "[guard]") {
  LossMonitor monitor(std::nullopt, /*classifier=*/true);
  const int steps = GENERATE(22, 30);
  for (int step = 0; step < steps; ++step) monitor.Record(step == 0 ? 0.7 : 1.6, 32);
  monitor.JudgeRest();
  CHECK(monitor.health() == Health::kDiverging);
}

}  // namespace
}  // namespace weir
