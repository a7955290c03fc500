// Workers that join over slow links.
#include "tests/support/simulated_jobs.h"

namespace weir {
namespace {

constexpr double kJoinTime = 20;
constexpr double kEndTime = 140;

struct JoinResult {
  size_t others_steps = 0;  // of worker 0, between kJoinTime and kEndTime
  size_t own_steps = 0;
  int calls = 0;
  std::string log;
};

// A worker joins over a link with `factor` times the rate of the job's updates.
JoinResult JoinOverLink(std::vector<std::string> settings, double factor, bool replaces = false) {
  settings.insert(settings.begin(), {"cluster.servers=1", "cluster.workers=2"});
  Simulation simulation = Simulate(settings, 100'000);
  JoinResult result;
  double bytes = 0;
  simulation.on_send = [&](const sim::Process& from, const Envelope& envelope) {
    const auto* update = std::get_if<Update>(&envelope.message);
    if (update != nullptr && envelope.peer == kFirstCaller)
      bytes += static_cast<double>(Bytes(update->payload).size());
    result.calls += std::holds_alternative<Hello>(envelope.message) && from.index == 2 ? 1 : 0;
    return 1;
  };
  simulation.At(kJoinTime, [&] {
    if (replaces) simulation.Kill(simulation.workers[1]);
    simulation.StartWorker(2).bytes_per_second = factor * bytes / kJoinTime;
  });
  simulation.Run([&] { return simulation.network.now() > kEndTime; });
  result.others_steps = std::ranges::count_if(simulation.workers[0].began,
                                              [](double time) { return time > kJoinTime; });
  result.own_steps = simulation.workers[2].leases.size();
  result.log = simulation.log;
  return result;
}

TEST_CASE("the others keep nine tenths of their speed, whatever a joiner's link", "[link_trial]") {
  const std::string mode = GENERATE("sync", "ssp", "async");
  // Simulated workers measure no time, so `ratio: auto` is left to bench/faults/slow_joiner.py.
  const std::string compression =
      GENERATE("{ratio: 10}", "{threshold: 0.001}", "{type: bf16}", "{type: none}");
  const double factor = GENERATE(0.1, 0.5, 2.0, 100.0);
  CAPTURE(mode, compression, factor);
  const JoinResult result =
      JoinOverLink({"consistency.mode=" + mode, "compression=" + compression}, factor);
  CHECK(static_cast<double>(result.others_steps) >= 0.9 * (kEndTime - kJoinTime));
  if (factor == 100) CHECK(result.own_steps > 90);
  CHECK(result.log.find("going on without") == std::string::npos);
}

TEST_CASE("a joiner that cannot keep up is told the rate that it needs, and calls ever less often",
          "[link_trial]") {
  const JoinResult result = JoinOverLink({"compression.type=bf16", "consistency.mode=ssp"}, 0.5);
  INFO(result.log);
  CHECK(result.own_steps == 0);
  CHECK(result.calls <= 8);
  for (const char* text : {"lost worker 2 on here: its link is too slow", "it needs 0.02",
                           "and has 0.00", "trying again in 10", "trying again in 20"})
    CHECK(result.log.find(text) != std::string::npos);
}

TEST_CASE("twice the updates' rate is enough unless every step would wait for it", "[link_trial]") {
  CHECK(JoinOverLink({"compression.type=bf16", "consistency.mode=ssp"}, 2).own_steps > 80);
  CHECK(JoinOverLink({"compression.type=bf16", "consistency.mode=sync"}, 2).own_steps == 0);
}

TEST_CASE("a planned worker's replacement may slow each step if the job gains", "[link_trial]") {
  CHECK(JoinOverLink({"compression.type=bf16"}, 6, /*replaces=*/true).own_steps > 60);
  CHECK(JoinOverLink({"compression.type=bf16"}, 6, /*replaces=*/false).own_steps == 0);
}

TEST_CASE("where all links limit the job, a joiner with the same link is admitted",
          "[link_trial]") {
  const std::string mode = GENERATE("sync", "ssp", "async");
  CAPTURE(mode);
  Simulation simulation = Simulate({"cluster.servers=1", "cluster.workers=2",
                                    "compression.type=none", "consistency.mode=" + mode},
                                   100'000);
  for (sim::Worker& worker : simulation.workers) worker.bytes_per_second = 2000;
  simulation.At(kJoinTime, [&] { simulation.StartWorker(2).bytes_per_second = 2000; });
  simulation.Run([&] { return simulation.network.now() > kEndTime; });
  INFO(simulation.log);
  CHECK(simulation.workers[2].leases.size() > 10);
}

}  // namespace
}  // namespace weir
