#include "server/coordinator/shard_registry.h"

#include "common/protocol/ending.h"

namespace weir {

bool ShardRegistry::AcceptCaller(PeerId peer, const Hello& hello, uint64_t generation,
                                 Outbox& outbox) {
  Entry& entry = entries_[hello.shard];
  const End replaced = LeaveMessage(Replaced(hello.shard));
  const uint64_t term = hello.version.term;
  // A process from an earlier generation counts as a new one, if no other process is linked.
  if (term != 0 && term < entry.highest_term &&
      (entry.peer || hello.version.generation >= generation)) {
    outbox.Send(peer, replaced);
    return false;
  }
  if (entry.peer && term == 0) {
    outbox.Send(peer, End{End::Kind::kBusy,
                          fmt::format("the process that runs shard {} now to end", hello.shard),
                          Cause::kShardTaken});
    return false;
  }
  if (entry.peer)
    outbox.Send(*entry.peer, entry.state.term != 0
                                 ? replaced
                                 : End{End::Kind::kBusy, "another process of this shard to end"});
  entry = {.peer = peer,
           .highest_term = std::max(entry.highest_term, term),
           .features = hello.features.supported};
  return true;
}

std::optional<int> ShardRegistry::ShardOf(PeerId peer) const {
  const auto found = std::ranges::find(entries_, std::optional(peer), &Entry::peer);
  return found == entries_.end() ? std::nullopt
                                 : std::optional(static_cast<int>(found - entries_.begin()));
}

std::optional<int> ShardRegistry::Remove(PeerId peer) {
  const std::optional<int> shard = ShardOf(peer);
  if (shard) entries_[*shard] = {.highest_term = entries_[*shard].highest_term};
  return shard;
}

void ShardRegistry::Record(int shard, const ShardState& state) {
  entries_[shard].state = state;
  if (state.term != 0) entries_[shard].highest_term = state.term;
}

void ShardRegistry::LearnTerms(const std::vector<uint64_t>& terms) {
  for (size_t shard = 0; shard < std::min(terms.size(), entries_.size()); ++shard) {
    Entry& entry = entries_[shard];
    if (entry.state.term == 0) entry.highest_term = std::max(entry.highest_term, terms[shard]);
  }
}

void ShardRegistry::BeginGeneration() {
  for (Entry& entry : entries_) entry.state = {};
}

std::vector<TableStatus> ShardRegistry::DescribeTables(const Manifest& manifest) const {
  std::vector<TableStatus> tables;
  for (const auto& [key, text] : manifest.metadata) {
    if (key.starts_with(kTablePrefix)) tables.push_back({key.substr(kTablePrefix.size())});
  }
  for (const Entry& entry : entries_) {
    for (size_t i = 0; i < std::min(tables.size(), entry.state.tables.size()); ++i) {
      const TableCounts& counts = entry.state.tables[i];
      tables[i].rows += counts.rows;
      tables[i].bytes += counts.bytes;
      tables[i].lookups += counts.lookups;
      tables[i].updates += counts.updates;
      tables[i].evictions += counts.evictions;
      tables[i].refusals += counts.refusals;
    }
  }
  return tables;
}

std::vector<uint64_t> ShardRegistry::HighestTerms() const {
  std::vector<uint64_t> terms;
  terms.reserve(entries_.size());
  for (const Entry& entry : entries_) terms.push_back(entry.highest_term);
  return terms;
}

}  // namespace weir
