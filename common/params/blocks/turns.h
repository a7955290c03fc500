// With compression.turns, a large block saves its bytes for several steps and then sends many
// entries at once. Close positions take far fewer bits each, so the same bytes carry more entries.
#pragma once

#include <cstdint>
#include <optional>

namespace weir {

// The part of a block's residual that remains after the block's turn. What has waited that long was
// computed for weights that have changed since.
inline constexpr float kKeptAfterTurn = 0.9F;

// The number of steps from one turn of a block to its next. A turn then sends about one entry in
// twelve at any ratio.
int64_t TurnPeriod(double ratio);

// Follows the job's step, as the workers count it, and says which blocks have their turn. Workers
// and shards use the same rule, so a shard passes a block's pushes on in the round that brings
// them.
class TurnClock {
 public:
  // Moves to the step `least`. `least` and `most` are the range of the steps that the pushes for
  // one update name, and are equal on a worker. Late pushes do not move the clock back, but it
  // follows a count that has stayed lower for a while, as after a change in the number of workers.
  void Advance(int64_t least, int64_t most);

  // Whether the last Advance has reached or passed a turn of the block with this id.
  bool Due(size_t id, int64_t period) const;

  // Nothing before the first Advance.
  const std::optional<int64_t>& step() const { return step_; }
  void set_step(std::optional<int64_t> step) { step_ = step; }

 private:
  std::optional<int64_t> step_;
  int64_t before_ = 0;  // the step before the last Advance
  int behind_ = 0;      // the calls in a row whose `most` was below `step_`
};

}  // namespace weir
