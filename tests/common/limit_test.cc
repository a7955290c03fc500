#include "common/telemetry/report/bottleneck.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

// A worker that has taken 100 steps, with these times for each.
WorkerStatus Timed(double compute, double encode, double wait, const char* name = "a") {
  return {.name = name,
          .state = "training",
          .steps = 100,
          .compute_seconds = 100 * compute,
          .encode_seconds = 100 * encode,
          .wait_seconds = 100 * wait};
}

JobStatus Described(const std::string& setting, std::vector<WorkerStatus> workers,
                    double shard_seconds = 0) {
  JobStatus status{.workers = std::move(workers)};
  DescribeLimit(SmallJob({setting}), shard_seconds, status);
  return status;
}

TEST_CASE("the status names the limit and a setting that would help", "[limit]") {
  using Catch::Matchers::Contains;
  const auto check = [](const JobStatus& status, const char* limit, const char* advice) {
    CHECK(status.limit == limit);
    CHECK_THAT(status.advice, Contains(advice));
  };
  const std::string sync = "consistency.mode=sync";
  check(Described(sync, {Timed(1, 0.1, 0.1)}), "device", "more workers");
  check(Described(sync, {Timed(1, 0.1, 0.9)}), "device", "45% of a step that is due to `link`");
  check(Described(sync, {Timed(1, 2, 0.1)}), "coding", "larger batch");
  check(Described(sync, {Timed(1, 0.1, 2)}, 0.2), "link", "consistency.mode to ssp");
  check(Described("compression.type=none", {Timed(1, 0.1, 2)}), "link", "type to threshold");
  check(Described(sync, {Timed(1, 0.1, 2)}, 1.5), "shard", "cluster.servers");
  check(Described("consistency.mode=ssp", {Timed(1, 0.1, 2)}, 1.5), "link", "staleness");
  check(Described("consistency.mode=ssp", {Timed(1, 0.1, 2)}, 3), "shard", "more cores");
  check(Described(sync, {Timed(1, 0, 2), Timed(3, 0, 0, "b")}), "slowest worker",
        "async, or replace worker b");
  CHECK(Described(sync, {}).limit.empty());
}

}  // namespace
}  // namespace weir
