// Protocol features: named additions to protocol 2 that a daemon may or may not support.
// CONTRIBUTING.md says how to add one, and docs/protocol.md how daemons negotiate them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace weir {

// Features are names and not numbers, so that a daemon can name one that it does not know.
using Features = std::set<std::string>;

// Scripts log values, finish the job, share registered state and offer final weights
// (common/protocol/script_messages.h). No job requires it.
inline constexpr const char* kScriptControl = "script_control";

// Sparse deltas travel in the split form, and pushes and updates may travel in pieces. No job
// requires it: a shard makes a copy of each update for the workers that lack it.
inline constexpr const char* kPipeline = "pipeline";

// A shard tests the link of a worker that subscribes, before that worker asks to take part
// (server/shard/link_trials.h). No job requires it.
inline constexpr const char* kLinkTrial = "link_trial";

// The coordinator changes the workers' window (server/coordinator/window_controller.h). A job with
// `staleness: auto` requires it. In async mode, a worker uses it if all its links have it.
inline constexpr const char* kAdaptiveWindow = "adaptive_window";

// A shard accepts relays, and Bundles from them. No job requires it.
inline constexpr const char* kRelays = "relays";

// Large blocks are sent in turn, and pushes name the job's step. compression.turns requires it.
inline constexpr const char* kTurns = "turns";

// Workers raise the built-in optimizer's rate. training.optimizer.adjust_rate requires it.
inline constexpr const char* kAdjustRate = "adjust_rate";

// Shards hold the rows of embedding tables (common/protocol/row_messages.h). A script's model
// decides whether a job has any, so its workers and its coordinator check for the feature
// themselves.
inline constexpr const char* kTables = "tables";

// The features that this build implements. Protocol 2 as first released is the empty set.
inline Features SupportedFeatures() {
  return {kAdaptiveWindow, kAdjustRate,    kLinkTrial, kPipeline,
          kRelays,         kScriptControl, kTables,    kTurns};
}

// The value of a job key on which all daemons must agree. Exactly one member is set.
struct TypedValue {
  std::optional<bool> flag;
  std::optional<int64_t> integer;
  std::optional<double> real;
  std::optional<std::string> text;

  std::string ToString() const;
  bool operator==(const TypedValue&) const = default;
};

// Holds only the keys that are not at their defaults. A daemon that has never heard of a key
// therefore agrees with a daemon that leaves it at its default.
using TypedSettings = std::map<std::string, TypedValue>;

// What a job needs beyond protocol 2. Every daemon has the job's and sends it in its Hello.
struct FeatureSpec {
  Features supported = SupportedFeatures();
  Features required;  // every daemon of the job must support these
  TypedSettings settings;

  // Records a job key that is not at its default, and the feature that the key needs.
  void Use(const std::string& feature, const std::string& key, TypedValue value) {
    required.insert(feature);
    settings[key] = std::move(value);
  }
};

}  // namespace weir
