// What scripts and the coordinator tell each other besides steps and batches. All of it belongs to
// the feature kScriptControl.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/protocol/fields.h"

namespace weir {

// The values that scripts log, by name.
using Logged = std::map<std::string, double>;

inline constexpr size_t kMostLoggedNames = 64;
inline constexpr size_t kMaxLoggedNameBytes = 128;
inline constexpr size_t kMaxScriptStateBytes = size_t{64} << 10;
inline constexpr size_t kMaxSignatureSize = 8;

// What a script sends to the coordinator with a push, or when it closes.
struct ScriptNotes {
  Logged logged;
  std::string state;  // of the small objects that it has registered; only scripts read it
  // The norms of some of the job's first gradients. Workers with the same batch have the same.
  std::vector<float> signature;

  bool empty() const { return logged.empty() && state.empty() && signature.empty(); }
};

void Fields(Is<ScriptNotes> auto& m, auto f) {
  f("logged", m.logged);
  f("state", m.state);
  f("signature", m.signature);
}

// What has changed since the coordinator's last update to this script.
struct ScriptNews {
  Logged logged;                      // means over the workers
  std::string state;                  // sent only until the script's first step
  std::optional<std::string> finish;  // the reason, if a script has asked the job to finish
};

void Fields(Is<ScriptNews> auto& m, auto f) {
  f("logged", m.logged);
  f("state", m.state);
  f("finish", m.finish);
}

// A script that changed its model after its last step offers that model as the job's final one.
struct WeightsOffer {
  int64_t steps = 0;   // the job's steps when the script took its last
  bool whole = false;  // false if it changed only buffers, and offers only those
};

void Fields(Is<WeightsOffer> auto& m, auto f) {
  f("steps", m.steps);
  f("whole", m.whole);
}

// Tells a shard to fetch the weights that a worker has offered. When every shard has them, the same
// message with `commit` tells it to put them in place of its own.
struct Replacement {
  uint64_t id = 0;
  uint64_t worker = 0;
  bool commit = false;
};

void Fields(Is<Replacement> auto& m, auto f) {
  f("id", m.id);
  f("worker", m.worker);
  f("commit", m.commit);
}

}  // namespace weir
