// Runs whole jobs in one process, with the production trainer.
#include <absl/time/clock.h>

#include "selftest/local_cluster.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

LocalResult Trained(const std::vector<std::string>& overrides, int64_t rows = 403) {
  const Job job = SmallJob(overrides);
  LocalResult result = TrainInProcess(job, SmallData(job, rows));
  Must(result.outcome);
  CHECK(result.checksum_mismatches == 0);
  for (const std::vector<float>& replica : result.replicas) CHECK((replica == result.weights));
  return result;
}

TEST_CASE("every mode learns with every compression and placement", "[training]") {
  const std::string mode = GENERATE("sync", "ssp", "async");
  const std::string compression =
      GENERATE("{ratio: 100}", "{threshold: 0.005}", "{type: bf16}", "{type: none}");
  const std::string placement = GENERATE("worker", "shard");
  CAPTURE(mode, compression, placement);
  const LocalResult result =
      Trained({"consistency.mode=" + mode, "compression=" + compression, "training.epochs=8",
               "training.optimizer={lr: 0.02, momentum: 0.5, placement: " + placement + "}"});
  CHECK(result.summary.state == "finished");
  CHECK(result.summary.samples == int64_t{8} * 403);
  CHECK(result.summary.test_accuracy.value() > 0.85);
}

TEST_CASE("in sync, the bits do not depend on the run, the shards or the threads", "[training]") {
  const std::string compression = GENERATE("{ratio: 100}", "{type: none}");
  const auto weights = [&](int shards, int threads) {
    return Trained(
               {"model.layers=[dense: {units: 600, activation: relu}, dropout: 0.1, dense: {units: "
                "500, activation: tanh}, dense: {units: 3}]",
                "training={epochs: 1, batch_size: 40, clip_norm: 0.5, optimizer: {type: adamw}}",
                "compression=" + compression, fmt::format("cluster.servers={}", shards),
                fmt::format("training.threads={}", threads)})
        .weights;
  };
  const std::vector<float> first = weights(1, 1);
  CHECK((weights(1, 1) == first));
  CHECK((weights(2, 2) == first));
  CHECK((weights(3, 5) == first));
}

TEST_CASE("with `none`, four workers match one worker with four times the batch", "[training]") {
  const std::string optimizer =
      GENERATE("{lr: 0.05, momentum: 0.9, weight_decay: 0.01}", "{type: adam, eps: 1e-4}");
  const auto weights = [&](int workers, int epochs) {
    return Trained({"model.layers=[dense: {units: 40, activation: tanh}, dropout: 0.2, dense: "
                    "{units: 3}]",
                    "compression.type=none", "training.optimizer=" + optimizer,
                    "training.schedule={type: cosine, warmup_steps: 3}",
                    fmt::format("training.epochs={}", epochs),
                    fmt::format("cluster.workers={}", workers),
                    fmt::format("training.batch_size={}", 32 / workers)})
        .weights;
  };
  CHECK(Difference(weights(4, 2), weights(1, 2)) < 1e-6);
  CHECK(Difference(weights(4, 2), weights(4, 1)) > 1e-3);
}

TEST_CASE("while one worker stands still, ssp stops at its bound and async goes on", "[training]") {
  const bool async = GENERATE(false, true);
  const Job job =
      SmallJob({async ? "consistency.mode=async" : "consistency.mode=ssp", "cluster.workers=2"});
  // The paused worker has pushed step 1. In ssp the other may then begin step 1 + 1 + 3. In async
  // it takes all 100 batches except the six that the paused worker can hold.
  const int64_t expected = async ? 94 : 5;
  std::atomic<int64_t> other_steps = 0;
  int64_t reached = 0;
  const auto observe = [&](const Client& client, const TrainingMeasures& measures) {
    if (client.slot() == 0) other_steps = measures.steps;
    if (client.slot() == 0 || measures.steps != 1 || reached > 0) return true;
    for (const double end = Now() + 30; other_steps < expected && Now() < end;)
      absl::SleepFor(absl::Milliseconds(1));
    absl::SleepFor(absl::Milliseconds(100));  // gives the other worker time to pass the bound
    reached = other_steps;
    return true;
  };
  Must(TrainInProcess(job, SmallData(job, 400), nullptr, observe).outcome);
  CHECK(reached >= expected);
  CHECK(reached <= expected + (async ? 1 : 0));
}

TEST_CASE("with one worker, the optimizer's placement does not change the weights", "[training]") {
  const auto weights = [](const std::string& placement) {
    return Trained({"compression.type=none", "cluster.workers=1",
                    "training.optimizer.placement=" + placement},
                   64)
        .weights;
  };
  CHECK(Difference(weights("worker"), weights("shard")) < 1e-5);
}

TEST_CASE("clipping limits the length of a step", "[training]") {
  const auto after_one_step = [](const std::string& lr) {
    return Trained({"compression.type=none", "cluster.workers=1",
                    "training={steps: 1, clip_norm: 0.125}", "training.optimizer.lr=" + lr})
        .weights;
  };
  const std::vector<float> start = after_one_step("1e-20");
  const std::vector<float> moved = after_one_step("2");
  double squares = 0;
  for (size_t i = 0; i < start.size(); ++i) squares += std::pow(moved[i] - start[i], 2);
  CHECK(std::abs(std::sqrt(squares) - 0.25) < 1e-5);
}

TEST_CASE("a job that diverges fails with advice, whether it has one step or many", "[training]") {
  const std::string compression = GENERATE("{ratio: 100}", "{type: none}");
  const std::string length = GENERATE("1", "20");
  const Job job = SmallJob(
      {"compression=" + compression, "training.optimizer.lr=1e25", "training.steps=" + length});
  const LocalResult result = TrainInProcess(job, SmallData(job, 100));
  CHECK(result.summary.state == "failed");
  CHECK((result.summary.stop_cause == Cause::kDiverged));
  CHECK(result.summary.stop_reason.starts_with("training diverged"));
  CHECK(Reason(result.outcome).find("lower training.optimizer.lr") != std::string::npos);
}

}  // namespace
}  // namespace weir
