#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "common/protocol/messages.h"

namespace weir {

// One shard's latest updates, which spare a replica that is a little behind a download. Shards and
// workers both keep one, so that it outlives the shard.
class UpdateLog {
 public:
  // Holds a quarter of the bytes of that many weights, and at most 32 MiB.
  explicit UpdateLog(int64_t weights) : capacity_(std::min(weights, int64_t{32} << 20)) {}

  // An entry that does not follow the last one starts the log afresh.
  void Append(Replay entry) {
    if (!entries_.empty() && entries_.back().to != entry.from) Clear();
    bytes_ += SizeOf(entry);
    entries_.push_back(std::move(entry));
    // The newest stays if it is only a change of term.
    while (bytes_ > std::max(capacity_, kEntryBytes)) {
      bytes_ -= SizeOf(entries_.front());
      entries_.pop_front();
    }
  }

  void Clear() {
    entries_.clear();
    bytes_ = 0;
  }

  // What leads from that version to the newest; nothing if the log does not reach it.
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
