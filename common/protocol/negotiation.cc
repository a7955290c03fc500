#include "common/protocol/negotiation.h"

#include <algorithm>

#include "common/base/text.h"

namespace weir {
namespace {

// The first feature of `wanted` that is not in `present`, fit for a message.
std::optional<std::string> FirstMissing(const Features& wanted, const Features& present) {
  for (const std::string& feature : wanted) {
    if (!present.contains(feature)) return OneLine(feature);
  }
  return std::nullopt;
}

Status Lacks(const std::string& who, const std::string& feature) {
  return WithCause(
      Cause::kMissingFeature,
      Invalid("the job needs the feature '{}', which {} does not support; upgrade Weir there",
              feature, who));
}

// An absent key has its default.
Settings ForComparing(const FeatureSpec& shown, const FeatureSpec& other) {
  Settings settings;
  for (const auto& [key, value] : other.settings) settings[key] = "the default";
  for (const auto& [key, value] : shown.settings) settings[key] = value.ToString();
  return settings;
}

}  // namespace

Hello HelloFor(const Job& job) {
  return {.settings = AgreedSettings(job), .features = job.features};
}

Status CheckSupport(const Hello& caller, const Hello& own, const char* owner) {
  if (caller.protocol != own.protocol) {
    return Invalid("it speaks protocol {} and {} {}; run one version of Weir everywhere",
                   caller.protocol, owner, own.protocol);
  }
  if (const auto feature = FirstMissing(own.features.required, caller.features.supported))
    return Lacks("it", *feature);
  if (const auto feature = FirstMissing(caller.features.required, own.features.supported))
    return Lacks(owner, *feature);
  return OkStatus();
}

std::optional<std::string> FirstDifference(const Hello& caller, const Hello& own,
                                           const char* owner) {
  if (auto difference = FirstDifference(caller.settings, own.settings, owner)) return difference;
  const FeatureSpec& theirs = caller.features;
  const FeatureSpec& ours = own.features;
  if (theirs.settings != ours.settings) {
    return FirstDifference(ForComparing(theirs, ours), ForComparing(ours, theirs), owner)
        .value_or("a key has another type");
  }
  if (const auto feature = FirstMissing(theirs.required, ours.required))
    return fmt::format("it uses the feature '{}', but {} does not", *feature, owner);
  if (const auto feature = FirstMissing(ours.required, theirs.required))
    return fmt::format("{} uses the feature '{}', but it does not", owner, *feature);
  return std::nullopt;
}

Status CheckAnswer(const FeatureSpec& own, const Features& answered, const std::string& server) {
  const auto feature = FirstMissing(own.required, answered);
  return feature ? Lacks(server, *feature) : OkStatus();
}

Features CommonFeatures(const Features& one, const Features& other) {
  Features common;
  std::ranges::set_intersection(one, other, std::inserter(common, common.end()));
  return common;
}

}  // namespace weir
