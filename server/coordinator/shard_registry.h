#pragma once

#include <algorithm>
#include <vector>

#include "common/protocol/outbox.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

// The coordinator's view of the shards. It admits at most one process for each shard.
class ShardRegistry {
 public:
  struct Entry {
    std::optional<PeerId> peer;  // nothing while the shard has no link
    ShardState state;
    uint64_t highest_term = 0;
    Features features;  // that it supports
  };

  explicit ShardRegistry(int shards) : entries_(shards) {}

  // Returns whether the caller now runs its shard. If two processes have weights, the older one is
  // told to exit. A caller without weights is told to call again while another process is linked.
  bool AcceptCaller(PeerId peer, const Hello& hello, uint64_t generation, Outbox& outbox);
  // Returns the number of the shard that this peer ran, if any.
  std::optional<int> Remove(PeerId peer);
  std::optional<int> ShardOf(PeerId peer) const;

  void Record(int shard, const ShardState& state);
  // Takes in the terms that a caller remembers.
  void LearnTerms(const std::vector<uint64_t>& terms);
  // Forgets every shard's state, because none has weights of the new generation yet.
  void BeginGeneration();

  const std::vector<Entry>& all() const { return entries_; }
  bool linked() const {
    return std::ranges::all_of(entries_, [](const Entry& entry) { return entry.peer.has_value(); });
  }
  // Whether every shard has its weights and its rows, and the rows have their copies.
  bool serving() const {
    return std::ranges::all_of(
        entries_, [](const Entry& entry) { return entry.state.term != 0 && !entry.state.copying; });
  }
  // Whether any shard has been told to leave.
  bool any_leaving() const {
    return std::ranges::any_of(entries_, [](const Entry& entry) { return entry.state.leaving; });
  }
  // The time for one step of the shard that needs longest, or 0 if none has said.
  double LongestStepSeconds() const {
    const auto seconds = [](const Entry& entry) { return entry.state.step_seconds; };
    return seconds(std::ranges::max(entries_, {}, seconds));
  }
  std::vector<uint64_t> HighestTerms() const;
  // Sums what the shards have last said about each of the manifest's tables.
  std::vector<TableStatus> DescribeTables(const Manifest& manifest) const;

 private:
  std::vector<Entry> entries_;  // by shard
};

}  // namespace weir
