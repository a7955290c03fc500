// Tests of `compression.ratio: auto`.
#include "server/coordinator/ratio_controller.h"

#include "common/base/random.h"
#include "tests/support/simulated_jobs.h"

namespace weir {
namespace {

// Workers whose steps compute for 0.1 s, on a link that takes `dense_seconds` without compression.
class Rounds {
 public:
  explicit Rounds(const std::vector<std::string>& overrides = {"compression.ratio=auto"})
      : job(SmallJob(overrides)), ratio_controller(job) {}

  // Returns the job's speed as a fraction of its speed if messages cost nothing.
  double Run(int rounds) {
    const double start = now_;
    for (int round = 0; round < rounds; ++round) {
      const float ratio = ratio_controller.ratio();
      const double exchange = latency + dense_seconds / std::exchange(last_ratio_, ratio);
      now_ += kCompute + exchange;
      for (size_t slot = 0; slot < kParticipants; ++slot) {
        const double waited = (slot == 0 ? 0 : straggling) + 0.003 * RandomUnit(1, draws_++);
        // The noise stays the same for a second, like the load from another program.
        const double load = 1 + unrest * (2 * RandomUnit(2, static_cast<uint64_t>(now_)) - 1);
        const auto overhead = static_cast<float>(load * (exchange + waited) / kCompute);
        ratio_controller.Record({.samples = 1, .ratio = ratio, .overhead = overhead}, kParticipants,
                                now_);
      }
    }
    return rounds * (kCompute + latency) / (now_ - start);
  }

  Job job;
  RatioController ratio_controller;
  double dense_seconds = 1;
  double latency = 0.01;
  double straggling = 0;
  double unrest = 0;

 private:
  static constexpr double kCompute = 0.1;
  static constexpr size_t kParticipants = 4;
  double now_ = 0;
  float last_ratio_ = 1000;
  uint64_t draws_ = 0;
};

TEST_CASE(
    "auto keeps the cost of message size at its budget, whatever the round trip or the slowest "
    "worker",
    "[ratio_controller]") {
  Rounds rounds;
  rounds.dense_seconds = GENERATE(0.3, 3.0, 30.0);
  rounds.latency = GENERATE(0.0, 0.01, 0.2);
  rounds.straggling = GENERATE(0.0, 0.5);
  CAPTURE(rounds.dense_seconds, rounds.latency, rounds.straggling);
  rounds.Run(100);
  const double speed = rounds.Run(300);
  CHECK(speed > 0.94);
  CHECK(speed < 0.975);
  CHECK_FALSE(rounds.ratio_controller.max_ratio_too_low());
}

TEST_CASE("auto follows the bandwidth both ways, and not the round trip", "[ratio_controller]") {
  Rounds rounds;
  const auto settled = [&] {
    rounds.Run(80);
    return rounds.ratio_controller.settled_ratio();
  };
  const double first = settled();
  rounds.dense_seconds *= 30;
  CHECK(std::abs(std::log(settled() / (30 * first))) < 0.3);
  rounds.dense_seconds /= 30;
  CHECK(std::abs(std::log(settled() / first)) < 0.3);
  rounds.latency = 0.1;
  settled();
  CHECK(settled() < first);
}

TEST_CASE("auto does not take a busy machine for a slow link", "[ratio_controller]") {
  Rounds rounds;
  rounds.dense_seconds = 0;
  rounds.latency = GENERATE(0.02, 0.1, 0.3);
  rounds.unrest = GENERATE(0.2, 0.5);
  CAPTURE(rounds.latency, rounds.unrest);
  int high = 0;
  for (int i = 0; i < 500; ++i) {
    rounds.Run(10);
    high += rounds.ratio_controller.settled_ratio() > 300 ? 1 : 0;
  }
  CHECK(high < 25);
}

TEST_CASE("auto keeps within its bounds, and says when they are too low", "[ratio_controller]") {
  Rounds rounds({"compression={ratio: auto, max_ratio: 500}"});
  rounds.dense_seconds = 100;
  for (int i = 0; i < 200; ++i) {
    rounds.Run(1);
    REQUIRE(rounds.ratio_controller.ratio() <= 500);
  }
  CHECK(rounds.ratio_controller.settled_ratio() == 500);
  CHECK(rounds.ratio_controller.max_ratio_too_low());
  rounds.dense_seconds = 0;
  rounds.Run(200);
  CHECK(rounds.ratio_controller.settled_ratio() == kLeastAutoRatio);
}

TEST_CASE("a job whose ratio changes ends with equal replicas, and every shard follows",
          "[ratio_controller]") {
  const std::string mode = GENERATE("sync", "ssp", "async");
  Simulation simulation =
      Simulate({"compression.ratio=auto", "consistency.mode=" + mode, "training.epochs=30",
                "model.layers=[dense: {units: 200}, dense: {units: 200}, dense: {units: 200}, "
                "dense: {units: 3}]",
                "cluster={servers: 2, workers: 2}"},
               100);
  std::map<const sim::Process*, std::vector<size_t>> sizes;
  simulation.on_send = [&](sim::Process& from, Envelope& envelope) {
    const auto* update = std::get_if<Update>(&envelope.message);
    if (update != nullptr && update->payload) sizes[&from].push_back(update->payload->size());
    return 1;
  };
  simulation.Run();
  CheckEnded(simulation);
  // Simulated workers report no overhead.
  CHECK(simulation.coordinator().status().auto_ratio == kLeastAutoRatio);
  CHECK(sizes.size() == 2);
  for (const auto& [shard, sent] : sizes) CHECK(sent.back() > 10 * sent.front());
}

}  // namespace
}  // namespace weir
