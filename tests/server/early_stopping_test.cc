#include "tests/support/simulated_jobs.h"
#include "worker/data/split.h"

namespace weir {
namespace {

constexpr int64_t kEpoch = 160;  // samples

// Ten epochs of five steps, whose validation losses are given.
struct Race {
  explicit Race(const std::string& stopping, std::vector<double> given,
                const std::string& mode = "sync", uint64_t seed = 1)
      : simulation(Simulate({"data.validation_split=0.1", "training.epochs=10",
                             "consistency.mode=" + mode, "training.early_stopping=" + stopping},
                            kEpoch, seed)),
        losses(std::move(given)) {
    simulation.scores = [this] {
      const int64_t samples = simulation.coordinator().status().samples;
      CHECK(samples % kEpoch == 0);
      const double loss = losses.at(samples / kEpoch - 1);
      return Scores{.validation_loss = loss, .validation_accuracy = loss / 10};
    };
    simulation.write_model = [this](const ModelOrder& order) {
      if (order.new_best && !disk_works) return Failed("the disk is full");
      if (order.new_best) kept.push_back(order.new_best->position / kEpoch);
      from_best = order.from_best;
      return OkStatus();
    };
  }

  JobStatus Run() {
    simulation.Run();
    CheckEnded(simulation);
    return simulation.coordinator().Summary(OkStatus());
  }

  Simulation simulation;
  std::vector<double> losses;
  std::vector<int64_t> kept;  // epochs
  bool disk_works = true;
  bool from_best = false;
};

TEST_CASE("a job stops when its patience runs out, and reports the best evaluation",
          "[early_stopping]") {
  Race race("{patience: 2}", {5, 4, 4.5, 3, 3, 3.5, 1, 1, 1, 1}, GENERATE("sync", "ssp", "async"));
  const JobStatus summary = race.Run();
  CHECK(race.kept == std::vector<int64_t>{1, 2, 4});
  CHECK(race.from_best);
  CHECK(summary.state == "finished");
  CHECK(summary.stop_reason == "early_stopping");
  CHECK(summary.samples == 6 * kEpoch);
  CHECK(summary.best_step == 20);
  CHECK(summary.validation_loss == 3);
  const std::vector<int> uses = Uses(race.simulation);
  CHECK(std::ranges::count(uses, 1) == 6 * kEpoch);
  CHECK(std::ranges::count(uses, 0) == 4 * kEpoch);
}

TEST_CASE("a gain has to exceed min_delta, and accuracy has to rise", "[early_stopping]") {
  Race race("{metric: accuracy, patience: 3, min_delta: 0.1}",
            {1, 1.6, 2.2, 3, 1, 3.1, 9, 9, 9, 9});
  CHECK(race.Run().samples == 6 * kEpoch);
  CHECK(race.kept == std::vector<int64_t>{1, 3});
}

TEST_CASE("a job that keeps improving completes, and its last weights are judged too",
          "[early_stopping]") {
  Race race("{patience: 1}", {10, 9, 8, 7, 6, 5, 4, 3, 2, 1});
  CHECK(race.Run().stop_reason == "completed");
  CHECK(race.kept.back() == 10);
}

TEST_CASE("pauses leave a sync job's weights the same whatever the timing", "[early_stopping]") {
  Simulation plain = Simulate({"training.epochs=10"}, kEpoch);
  plain.Run();
  Race race("{patience: 20}", std::vector<double>(10, 1), "sync", GENERATE(2, 3, 4));
  race.simulation.network.most_delay = 0.3;
  race.Run();
  CHECK((race.simulation.Weights() == plain.Weights()));
}

TEST_CASE("a best model that cannot be written is a warning, and the job ends",
          "[early_stopping]") {
  Race race("{patience: 1}", {2, 1, 3, 1, 1, 1, 1, 1, 1, 1});
  race.disk_works = false;
  const JobStatus summary = race.Run();
  CHECK(race.simulation.Said("the best weights so far are not kept: the disk is full"));
  CHECK(summary.validation_loss == 3);
  CHECK(!summary.best_step);
  CHECK(!race.from_best);
}

TEST_CASE("a validation split takes each class's share, by the seed, and leaves each a row",
          "[early_stopping]") {
  std::vector<float> labels(1000, 0);
  for (size_t row = 0; row < 1000; row += 10) labels[row] = 1;
  labels[7] = 2;
  const auto split = [&](uint64_t seed) {
    Dataset train{FloatArray(labels, 1), FloatArray(labels, 1)};
    const Dataset part = Must(SplitOff(train, 0.2, /*classes=*/true, seed));
    std::array<int, 3> counts{};
    for (const int64_t row : part.subset.value()) {
      ++counts.at(static_cast<size_t>(labels[row]));
      CHECK(!std::ranges::binary_search(train.subset.value(), row));
    }
    CHECK(std::abs(counts[0] - 180) <= 1);
    CHECK(std::abs(counts[1] - 20) <= 1);
    CHECK(counts[2] == 0);
    CHECK(train.rows() + part.rows() == 1000);
    return part.subset;
  };
  const uint64_t seed = GENERATE(range(0, 8));
  CHECK(split(seed) == split(seed));
  CHECK(split(seed) != split(seed + 1));
}

}  // namespace
}  // namespace weir
