#include "common/base/cause.h"

#include "common/job/divergence.h"
#include "common/protocol/ending.h"
#include "tests/support/catch.h"

namespace weir {
namespace {

TEST_CASE("a cause survives added context and the trip to a peer", "[cause]") {
  const Status failure = Within("shard 1", WithCause(Cause::kTimedOut, Failed("any words")));
  CHECK(CauseOf(failure) == Cause::kTimedOut);
  CHECK(CauseOf(FailureOf(JobEnd(failure))) == Cause::kTimedOut);
  CHECK(CauseOf(FailureOf(JobEnd(Failed("any words")))) == Cause::kEndedByPeer);
}

TEST_CASE("a failure's words do not give it a cause", "[cause]") {
  CHECK_FALSE(IsDivergence(Failed("training diverged")));
  CHECK_FALSE(IsReplacement(Failed("{}", Reason(Replaced(0)))));
  CHECK(IsDivergence(Within("step 3", Diverged("any words", /*scripted=*/false))));
}

TEST_CASE("a cause is read from a sentence only when it has no name", "[cause]") {
  const std::string diverged = Reason(Diverged("the loss is not finite", /*scripted=*/false));
  CHECK(diverged.starts_with("training diverged"));  // Weir 0.1 acts on these words
  CHECK(ReadCause(std::nullopt, diverged) == Cause::kDiverged);
  CHECK(ReadCause("timed_out", diverged) == Cause::kTimedOut);
  CHECK(ReadCause("a name from a later version", diverged) == Cause::kOther);
  CHECK(ReadCause(std::nullopt, "early_stopping") == Cause::kEarlyStopping);
  CHECK(ReadCause(std::nullopt, "any words") == Cause::kOther);
}

}  // namespace
}  // namespace weir
