// The bytes of deltas and blocks, and the bounds on how many may be under way.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace weir {

// Bytes that are encoded once and shared by every message that carries them. Null means empty.
using Payload = std::shared_ptr<const std::string>;

inline std::string_view Bytes(const Payload& payload) {
  return payload ? std::string_view(*payload) : std::string_view();
}
inline Payload MakePayload(std::string bytes) {
  return std::make_shared<const std::string>(std::move(bytes));
}

// Returns the bytes of all the pieces, one after another.
inline Payload JoinPieces(std::span<const Payload> pieces) {
  if (pieces.size() == 1) return pieces[0];
  size_t bytes = 0;
  for (const Payload& piece : pieces) bytes += Bytes(piece).size();
  std::string whole;
  whole.reserve(bytes);
  for (const Payload& piece : pieces) whole += Bytes(piece);
  return MakePayload(std::move(whole));
}

// A shard stops publishing while a participant has this many bytes left to apply. A worker sends
// Applied each time it has applied an eighth of that. Together these bound the queues of both.
inline constexpr int64_t kMaxBacklogBytes = int64_t{256} << 20;
inline constexpr int64_t kAppliedNoticeBytes = kMaxBacklogBytes / 8;

// What a message with this payload counts towards a backlog.
inline int64_t BacklogBytes(const Payload& payload) { return 512 + std::ssize(Bytes(payload)); }

// No more blocks are read or requested for a checkpoint while this many wait for the disk.
inline constexpr size_t kMostBlocksForDisk = 8;

}  // namespace weir
