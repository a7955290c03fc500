// The window that follows the round trip, and workers of mixed speed.
#include "common/job/load.h"
#include "tests/support/simulated_jobs.h"

namespace weir {
namespace {

constexpr double kStepSeconds = 0.01;

// Starts a long job of built-in workers or of scripts, whose steps take kStepSeconds.
Simulation Endless(const std::string& consistency, bool scripted = false, int ratio = 100) {
  const std::vector<std::string> keys = {"consistency=" + consistency,
                                         fmt::format("compression.ratio={}", ratio),
                                         "cluster={servers: 2, workers: 4}"};
  if (!scripted) {
    const Job job = SmallJob(keys);
    return {job, {.tensors = {{"a", {64}}, {"b", {64}}}, .samples = 10'000'000}, 1};
  }
  return {Must(ParseJob("name: small", "small.yaml", keys)),
          {.tensors = {{"a", {64}}, {"b", {64}}}, .metadata = {{"format", "pt"}}},
          1,
          std::nullopt,
          {.samples = 10'000'000, .batch_size = 4, .epochs = 1}};
}

void Pace(Simulation& simulation, double round_trip) {
  simulation.measures_waiting = true;
  simulation.network.most_delay = 2e-4;
  for (sim::Worker& worker : simulation.workers) {
    worker.step_seconds = kStepSeconds;
    worker.delay = round_trip / 2;
  }
}

// Runs for `settling` seconds, and returns the workers' least busy part of the next ten.
double BusyAfter(Simulation& simulation, double settling) {
  const double begin = simulation.network.now() + settling;
  simulation.Run([&] { return simulation.network.now() > begin + 10; });
  double least = HUGE_VAL;
  for (const sim::Worker& worker : simulation.workers) {
    const auto steps =
        std::ranges::count_if(worker.began, [&](double time) { return time > begin; });
    least = std::min(least, static_cast<double>(steps) * worker.step_seconds / 10);
  }
  return least;
}

int64_t WindowOf(Simulation& simulation) {
  return simulation.coordinator().status().window.value();
}

TEST_CASE("staleness: auto implies ssp, and needs the feature on every daemon", "[window]") {
  const Job job = SmallJob({"consistency={staleness: auto, max_staleness: 1}"});
  CHECK(job.consistency.mode == Mode::kSsp);
  CHECK(job.consistency.window() == 2);
  CHECK(job.features.required == Features{kAdaptiveWindow});
  const Job fixed = SmallJob({"consistency={mode: ssp, max_staleness: 9}"});
  CHECK(fixed.consistency.most_window() == 4);
  CHECK(fixed.features.required.empty());
  CHECK(SmallJob({"consistency.mode=async"}).features.required.empty());
}

TEST_CASE("the window follows the round trip up and down", "[window]") {
  const std::string consistency = GENERATE("{staleness: auto}", "{mode: async}");
  const bool scripted = GENERATE(false, true);
  CAPTURE(consistency, scripted);
  Simulation simulation = Endless(consistency, scripted);
  Pace(simulation, 0.15);
  CHECK(BusyAfter(simulation, 8) > 0.95);
  CHECK(WindowOf(simulation) >= 16);
  CHECK(WindowOf(simulation) <= 22);
  Pace(simulation, 0.02);
  CHECK(BusyAfter(simulation, 40) > 0.95);
  CHECK(WindowOf(simulation) <= 7);
}

TEST_CASE("a script is warned once if its updates are both late and dense", "[window]") {
  const auto warnings = [](double round_trip, int ratio) {
    Simulation simulation = Endless("{staleness: auto}", /*scripted=*/true, ratio);
    Pace(simulation, round_trip);
    BusyAfter(simulation, 0);
    return std::ranges::count_if(
        simulation.coordinator().status().warnings,
        [](const std::string& text) { return text.find("steps late") != std::string::npos; });
  };
  CHECK(warnings(0.15, 100) == 1);
  CHECK(warnings(0.15, 1000) == 0);
  CHECK(warnings(0.02, 100) == 0);
}

TEST_CASE("the window also follows the round trip of a relay", "[window]") {
  Simulation simulation = Endless(GENERATE("{staleness: auto}", "{mode: async}"));
  simulation.UseRelays(1, 2);
  Pace(simulation, 0);
  simulation.relay(0).delay = 0.075;
  CHECK(BusyAfter(simulation, 10) > 0.95);
}

TEST_CASE("the window stays small if a full link is what workers wait for", "[window]") {
  Simulation simulation = Endless(GENERATE("{staleness: auto}", "{mode: async}"));
  Pace(simulation, 0);
  for (sim::Worker& worker : simulation.workers) worker.bytes_per_second = 500;
  CHECK(BusyAfter(simulation, 60) < 0.5);
  CHECK(WindowOf(simulation) <= 4);
}

TEST_CASE("max_staleness bounds the staleness, whatever the round trip", "[window]") {
  Simulation simulation = Endless("{staleness: auto, max_staleness: 5}");
  Pace(simulation, 0.15);
  CHECK(BusyAfter(simulation, 5) == Approx(6.0 / 16).epsilon(0.05));
  CHECK(simulation.coordinator().status().max_staleness == 5);
}

TEST_CASE("an async worker that cannot follow the window keeps one of four", "[window]") {
  Simulation simulation = Endless("{mode: async}");
  Pace(simulation, 0.15);
  simulation.on_send = [&](const sim::Process& from, Envelope& envelope) {
    auto* hello = std::get_if<Hello>(&envelope.message);
    if (hello != nullptr && &from == &simulation.workers[0]) hello->features.supported = {};
    return 1;
  };
  CHECK(BusyAfter(simulation, 8) == Approx(4.0 / 16).epsilon(0.05));
  CHECK(simulation.workers[1].leases.size() > 2 * simulation.workers[0].leases.size());
}

TEST_CASE("a slow async worker holds few leases, however long the others' round trip", "[window]") {
  Simulation simulation = Endless("{mode: async}");
  Pace(simulation, 0.15);
  simulation.workers[3].step_seconds = 1;
  simulation.Run([&] { return simulation.network.now() > 20; });
  CHECK(WindowOf(simulation) >= 15);
  simulation.coordinator().Stop("test");
  simulation.Run();
  CHECK(simulation.network.now() < 28);
}

TEST_CASE("max_staleness keeps an async job's window at four", "[window]") {
  Simulation simulation = Endless("{mode: async, max_staleness: 3}");
  Pace(simulation, 0.15);
  CHECK(BusyAfter(simulation, 5) == Approx(4.0 / 16).epsilon(0.05));
}

TEST_CASE("with staleness: auto, workers of mixed speeds all stay busy", "[window]") {
  const bool scripted = GENERATE(false, true);
  const double round_trip = GENERATE(0.0, 0.1);
  CAPTURE(scripted, round_trip);
  Simulation simulation = Endless("{staleness: auto}", scripted);
  Pace(simulation, round_trip);
  simulation.workers[2].step_seconds *= 2;
  simulation.workers[3].step_seconds *= 5;
  CHECK(BusyAfter(simulation, 10) > 0.95);
  CHECK(simulation.coordinator().status().max_staleness <= 8 + 2 * round_trip / kStepSeconds);
}

TEST_CASE("with staleness: auto, workers of mixed speeds use every sample once", "[window]") {
  Simulation simulation = Simulate({"consistency.staleness=auto"}, 3000);
  simulation.workers[3].step_seconds = 5;
  simulation.Run();
  CheckEnded(simulation);
  CHECK(std::ranges::count(Uses(simulation), 1) == 6000);
  CHECK(simulation.workers[0].leases.size() > 4 * simulation.workers[3].leases.size());
}

}  // namespace
}  // namespace weir
