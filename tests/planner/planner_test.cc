// Tests of the planner's models of the roofline, the projection, the step time and the loss.
#include <catch2/catch.hpp>
#include <random>

#include "planner/gpus.h"
#include "planner/loss_model.h"
#include "planner/projection.h"
#include "planner/step_model.h"

namespace weir {
namespace {

const DeviceSheet kPapersDevice{"", {15.67e12}, 898e9};

Roofline OnPapersDevice(double flops, double bytes) {
  return RooflineOf({.flops = {flops}, .bytes = {bytes}}, 1, kPapersDevice, Precision::kFloat32);
}

TEST_CASE("the roofline gives the step times of Hestness et al.", "[planner]") {
  CHECK(OnPapersDevice(1444e12, 41.5e12).seconds() == Approx(115).margin(0.5));
  CHECK(OnPapersDevice(72e12, 2.8e12).seconds() == Approx(5.8).margin(0.1));
  CHECK(OnPapersDevice(72e12, 2.8e12).limit() == std::string("compute"));
  CHECK(OnPapersDevice(1e12, 2.8e12).limit() == std::string("memory"));
  CHECK(OnPapersDevice(1e12, 2.8e12).seconds() == Approx(2.8e12 / (0.7 * 898e9)));
}

TEST_CASE("the efficient batch is the smallest within 5% of the best time per sample",
          "[planner]") {
  const LayerLoad load{.flops = {0, GENERATE(1e6, 1e8, 3e9)}, .bytes = {4e9, 1e5}};
  const auto each = [&](double batch) {
    return RooflineOf(load, batch, kPapersDevice, Precision::kFloat32).seconds() / batch;
  };
  const double batch = EfficientBatch(load, kPapersDevice, Precision::kFloat32);
  CHECK(each(batch) <= 1.05 * each(1e15));
  CHECK(each(batch - 1) > 1.05 * each(1e15));
}

TEST_CASE("projections give the data and model sizes of Hestness et al.", "[planner]") {
  const auto [now, target, b, d, data, model] =
      GENERATE(std::tuple(0.28, 0.12, -0.128, 0.68, 750.0, 90.0),
               std::tuple(0.194, 0.05, -0.309, 0.57, 81.0, 12.0));
  const StatusOr<Projection> projection =
      Project({{1e5, now * std::pow(0.1, b), 1e7 * std::pow(0.1, d)}, {1e6, now, 1e7}}, target);
  REQUIRE(projection.ok());
  CHECK(projection->b.value == Approx(b));
  CHECK(projection->d.value == Approx(d));
  CHECK(projection->samples.value / 1e6 == Approx(data).epsilon(0.01));
  CHECK(projection->parameters.value / 1e7 == Approx(model).epsilon(0.02));
  CHECK(!projection->samples.interval);
}

TEST_CASE("a projection's interval contains the true value in 90% of trials", "[planner]") {
  std::mt19937 random(1);
  std::normal_distribution<double> noise(0, 0.03);
  int held = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<SizedRun> runs;
    for (const double samples : {1e3, 3e3, 1e4, 3e4, 1e5})
      runs.push_back({samples, std::pow(samples, -0.25) * std::exp(noise(random)), samples});
    const auto [low, high] = Project(runs, 0.01)->samples.interval.value_or(std::pair(0.0, 0.0));
    held += low <= 1e8 && 1e8 <= high ? 1 : 0;
  }
  CHECK(held / 2000.0 == Approx(0.9).margin(0.025));
}

TEST_CASE("a GPU is found by its catalog name and by its driver's name", "[planner]") {
  CHECK(FindGpu("NVIDIA Tesla T4")->name == "t4");
  CHECK(!FindGpu("t5").ok());
  const auto name = [](const char* device) {
    return RecogniseGpu(device).value_or(DeviceSheet()).name;
  };
  CHECK(name("cuda:0 (NVIDIA A100-SXM4-80GB)") == "a100-80gb");
  CHECK(name("cuda:0 (NVIDIA A100-SXM4-40GB)") == "a100");
  CHECK(name("cuda:0 (NVIDIA L40S)").empty());
}

// By default, four workers take 0.1 s for a step, and one shard and the network take no time.
struct Cluster {
  std::vector<WorkerGroup> groups = {{4, 0.1}};
  Topology topology{.worker_link = HUGE_VAL, .shard_link = HUGE_VAL};
  ExchangeCost cost{.push_bytes = 1e6, .pull_bytes = 1e6};

  StepTime In(Mode mode) const {
    return PredictStep(groups, topology, {mode, mode == Mode::kSsp ? 3 : 0}, cost, {});
  }
};

TEST_CASE("a slow worker sets the step time in sync and ssp, but not in async", "[planner]") {
  const Cluster cluster{{{3, 0.1}, {1, 0.4}}};
  for (const Mode mode : {Mode::kSync, Mode::kSsp}) {
    CHECK(cluster.In(mode).seconds == Approx(0.4));
    CHECK(cluster.In(mode).bottleneck == Bottleneck::kSlowWorker);
  }
  CHECK(cluster.In(Mode::kAsync).seconds == Approx(4 / 32.5));
}

TEST_CASE("only an async job spends extra time on its slowest worker's last batches", "[planner]") {
  const auto tail = [](const Cluster& cluster, Mode mode) {
    return TailSeconds(cluster.groups, {mode}, cluster.In(mode));
  };
  const Cluster uneven{{{3, 0.1}, {1, 0.4}}};
  CHECK(tail(uneven, Mode::kAsync) == Approx(4.5 * (0.4 - 4 / 32.5)));
  CHECK(tail(uneven, Mode::kSync) == 0);
  CHECK(tail({}, Mode::kAsync) == Approx(0).margin(1e-12));
}

TEST_CASE("an all-gather sends a push per peer, and an all-reduce less than two in all",
          "[planner]") {
  const auto step = [](double workers, ExchangeType exchange) {
    const WorkerGroup all{workers, 0.1};
    return PredictPeerStep({&all, 1}, {.worker_link = 1514e3}, exchange, {.push_bytes = 1448e3});
  };
  CHECK(step(1, ExchangeType::kAllReduce).seconds == Approx(0.1));
  CHECK(step(4, ExchangeType::kAllReduce).seconds == Approx(0.1 + 1.5).epsilon(1e-3));
  CHECK(step(16, ExchangeType::kAllReduce).seconds == Approx(0.1 + 1.875).epsilon(1e-3));
  CHECK(step(16, ExchangeType::kAllGather).seconds == Approx(0.1 + 15).epsilon(1e-3));
  CHECK(step(16, ExchangeType::kAllGather).bottleneck == Bottleneck::kWorkerLinks);
}

TEST_CASE("ssp hides the round trip until it exceeds the window of steps", "[planner]") {
  Cluster cluster;
  cluster.topology.round_trip = 0.2;
  CHECK(cluster.In(Mode::kSync).seconds == Approx(0.3));
  CHECK(cluster.In(Mode::kSsp).seconds == Approx(0.1));
  cluster.topology.round_trip = 0.7;
  CHECK(cluster.In(Mode::kSsp).seconds == Approx(0.2));
  CHECK(cluster.In(Mode::kSsp).bottleneck == Bottleneck::kRoundTrip);
}

TEST_CASE("pieces let the links and the shard work at the same time in sync", "[planner]") {
  Cluster cluster;
  cluster.topology.shard_link = WireBytes(1e6, 1) / 0.2;
  cluster.cost.publish_seconds = 0.4;
  CHECK(cluster.In(Mode::kSync).seconds == Approx(0.1 + 0.8 + 0.4 + 0.8));
  cluster.cost.for_pieces = {.weights = 8 << 20, .blocks = 32, .bytes = 1000000};
  CHECK(cluster.In(Mode::kSync).seconds == Approx(0.1 + 0.8 + (0.4 + 0.8) / 8));
}

TEST_CASE("a card that is older than the build's kernels is known as such", "[planner]") {
  CHECK(LacksKernels("Tesla V100") == (WEIR_OLDEST_GPU > 70));
  CHECK(LacksKernels("nvidia-tesla-k80"));
  CHECK_FALSE(LacksKernels("t4"));
}

TEST_CASE("more shards shorten a step that the servers' bandwidth or CPU limits", "[planner]") {
  Cluster cluster;
  cluster.topology.shard_link = WireBytes(1e6, 1) / 0.2;
  CHECK(cluster.In(Mode::kSync).seconds == Approx(0.1 + 0.8 + 0.8));
  CHECK(cluster.In(Mode::kAsync).seconds == Approx(0.8));
  CHECK(cluster.In(Mode::kAsync).bottleneck == Bottleneck::kServerLinks);
  cluster.cost.aggregate_seconds = 0.5;
  CHECK(cluster.In(Mode::kAsync).seconds == Approx(4 * 0.5));
  CHECK(cluster.In(Mode::kAsync).bottleneck == Bottleneck::kServerCpu);
  cluster.topology.shards = 4;
  CHECK(cluster.In(Mode::kAsync).seconds == Approx(0.5));
}

LossCurve CurveOf(double stale_workers, double slowdown) {
  LossCurve curve{.stale_workers = stale_workers};
  for (int steps = 100; steps <= 2000; steps += 100)
    curve.points.push_back({1.0 * steps, 9 * std::pow(steps / slowdown, -0.6) + 0.25});
  return curve;
}

TEST_CASE("the loss model recovers a known curve and the cost of staleness", "[planner]") {
  const StatusOr<LossModel> model = FitLossModel({CurveOf(1, 1), CurveOf(9, 1.4)});
  REQUIRE(model.ok());
  CHECK(model->staleness_cost == Approx(0.2));
  CHECK(*model->StepsTo(9 * std::pow(8000, -0.6) + 0.25) == Approx(8000));
  CHECK_THAT(std::string(model->StepsTo(0.2).status().message()), Catch::Contains("the nearest"));
}

TEST_CASE("a steep, noisy training loss is extrapolated to within 25% of its steps", "[planner]") {
  LossCurve curve{.training = true};
  for (int i = 1; i <= 16; ++i) curve.points.push_back({50.0 * i, (i % 2 == 0 ? 4.1 : 3.9) / i});
  CHECK(*FitLossModel({curve})->StepsTo(4.0 / 48) == Approx(2400).epsilon(0.25));
}

TEST_CASE("a rising loss is refused", "[planner]") {
  LossCurve curve = CurveOf(1, 1);
  for (LossCurve::Point& point : curve.points) point.loss = 3 - point.loss;
  CHECK_THAT(std::string(FitLossModel({curve}).status().message()),
             Catch::Contains("the loss does not fall"));
}

}  // namespace
}  // namespace weir
