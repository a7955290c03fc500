#include "tests/sim/chaos.h"

#include <cstdlib>
#include <functional>
#include <map>

#include "tests/support/catch.h"

namespace weir {
namespace {

// Runs 1,000 seeds, or those that WEIR_SEEDS="FIRST COUNT" chooses. With a single seed, a failure
// prints the whole log.
void CheckSeeds(const std::function<sim::ChaosResult(uint64_t seed)>& run,
                const std::vector<const char*>& more_paths) {
  char* chosen = std::getenv("WEIR_SEEDS");
  const uint64_t first = chosen != nullptr ? std::strtoull(chosen, &chosen, 10) : 0;
  const uint64_t count =
      chosen != nullptr ? std::max(std::strtoull(chosen, nullptr, 10), 1ULL) : 1000;
  std::map<std::string, int> reached;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const sim::ChaosResult result = run(seed);
    if (!result.failure.empty())
      FAIL_CHECK("WEIR_SEEDS=" << seed << ": "
                               << (count == 1
                                       ? result.failure
                                       : result.failure.substr(0, result.failure.find('\n'))));
    for (const std::string& path : result.paths) ++reached[path];
    for (const std::string& setting : result.settings) ++reached[setting];
  }
  for (const auto& [path, times] : reached) std::printf("%7d  %s\n", times, path.c_str());
  std::vector<const char*> paths = {"another shard recovers",
                                    "download",
                                    "leaving",
                                    "log from a worker",
                                    "nothing to recover from",
                                    "old shard 0 fenced",
                                    "old shard fenced",
                                    "shard taken",
                                    "update in pieces",
                                    "push from a former participant",
                                    "ratio changes",
                                    "replay",
                                    "resume",
                                    "return to a checkpoint",
                                    "shard 0 recovers",
                                    "silence",
                                    "slow link refused",
                                    "slow worker idles",
                                    "stop"};
  paths.insert(paths.end(), more_paths.begin(), more_paths.end());
  for (const char* path : paths) {
    CAPTURE(path);
    CHECK((count < 1000 || reached[path] > 0));
  }
}

TEST_CASE("a built-in job keeps its promises through random faults, and finishes when they stop",
          "[chaos][built_in]") {
  CheckSeeds([](uint64_t seed) { return sim::RunChaos(seed, /*scripted=*/false); },
             {"part of a push"});
}

TEST_CASE("a job of scripts keeps its promises through random faults, and finishes when they stop",
          "[chaos][scripted]") {
  CheckSeeds([](uint64_t seed) { return sim::RunChaos(seed, /*scripted=*/true); },
             {"part of a push"});
}

TEST_CASE("a job with relays keeps its promises through random faults, and finishes when they stop",
          "[chaos][regions]") {
  CheckSeeds(
      [](uint64_t seed) {
        return sim::RunChaos(seed, /*scripted=*/seed % 5 < 2, /*regions=*/true);
      },
      {"download from a relay", "replay from a relay", "sum of pushes", "window changes"});
}

TEST_CASE(
    "a job with a table keeps its promises through random faults, and finishes when they stop",
    "[chaos][with_tables]") {
  CheckSeeds(
      [](uint64_t seed) {
        return sim::RunChaos(seed, /*scripted=*/true, /*regions=*/seed % 5 == 0, /*tables=*/true);
      },
      {"checkpoint of changed rows", "copy replaced"});
}

TEST_CASE("workers behind a relay keep the first weights while the job starts again", "[chaos]") {
  CHECK(sim::RunChaos(GENERATE(2526, 2895), /*scripted=*/true, /*regions=*/true).failure.empty());
}

TEST_CASE("workers behind a slow link are not removed in turn for ever", "[chaos]") {
  CHECK(sim::RunChaos(510, /*scripted=*/true, /*regions=*/true, /*tables=*/true).failure.empty());
}

}  // namespace
}  // namespace weir
