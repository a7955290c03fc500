#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "common/protocol/messages.h"

namespace weir {

// The latest updates of one shard. A replica that is a little behind replays them and needs no
// download. Workers keep the log too, so that a restarted shard can get it back.
class UpdateLog {
 public:
  // The log holds one byte for each weight, and at most 32 MiB.
  explicit UpdateLog(int64_t weights) : capacity_(std::min(weights, int64_t{32} << 20)) {}

  // If the entry does not continue from the last one, the older entries are dropped.
  void Append(Replay entry) {
    if (!entries_.empty() && entries_.back().to != entry.from) Clear();
    bytes_ += SizeOf(entry);
    entries_.push_back(std::move(entry));
    // There is always room for one entry without a payload, which records a change of term.
    while (bytes_ > std::max(capacity_, kEntryBytes)) {
      bytes_ -= SizeOf(entries_.front());
      entries_.pop_front();
    }
  }

  // The same for an update that is in pieces. They are joined only if the log has room for them.
  void Append(const Version& from, const Version& to, std::span<const Payload> pieces) {
    int64_t bytes = 0;
    for (const Payload& piece : pieces) bytes += std::ssize(Bytes(piece));
    bytes > capacity_ ? Clear() : Append({from, to, JoinPieces(pieces)});
  }

  void Clear() {
    entries_.clear();
    bytes_ = 0;
  }

  // Returns the entries from that version to the newest, or none if the log does not have it.
  std::vector<Replay> After(const Version& version) const {
    return {std::ranges::find(entries_, version, &Replay::from), entries_.end()};
  }

  std::vector<Replay> Since(uint64_t number) const {
    const auto wanted = [&](const Replay& entry) { return entry.from.number >= number; };
    return {std::ranges::find_if(entries_, wanted), entries_.end()};
  }

 private:
  static constexpr int64_t kEntryBytes = 128;
  static int64_t SizeOf(const Replay& entry) {
    return kEntryBytes + std::ssize(Bytes(entry.payload));
  }

  int64_t capacity_;
  int64_t bytes_ = 0;
  std::deque<Replay> entries_;
};

}  // namespace weir
