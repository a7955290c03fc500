#include "common/base/cause.h"

#include <absl/strings/cord.h>

namespace weir {
namespace {

constexpr const char* kPayloadKey = "weir/cause";

}  // namespace

Status WithCause(Cause cause, Status failure) {
  if (cause != Cause::kOther)
    failure.SetPayload(kPayloadKey, absl::Cord(std::string(NameOf(cause))));
  return failure;
}

Cause CauseOf(const Status& status) {
  const auto name = status.GetPayload(kPayloadKey);
  return name ? FromName<Cause>(std::string(*name)).value_or(Cause::kOther) : Cause::kOther;
}

// These are the sentences of Weir 0.1. They do not follow changes to today's sentences.
Cause ReadCause(const std::optional<std::string>& name, const std::string& sentence) {
  if (name) return FromName<Cause>(*name).value_or(Cause::kOther);
  if (sentence == "completed") return Cause::kCompleted;
  if (sentence == "early_stopping") return Cause::kEarlyStopping;
  if (sentence == "told to leave before the job finished") return Cause::kToldToLeave;
  if (sentence == "it holds the state of another run") return Cause::kOtherRun;
  if (sentence.starts_with("training diverged")) return Cause::kDiverged;
  if (sentence.starts_with("another process has the place")) return Cause::kReplaced;
  return Cause::kOther;
}

}  // namespace weir
