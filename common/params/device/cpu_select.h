#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "common/params/device/candidate_set.h"
#include "common/params/device/cpu_passes.h"

namespace weir {

// Implements DeltaKernels::Compress for one block at a time. It holds scratch memory, so each
// thread needs its own Selector.
//
// The dense pass collects the entries above a guess, which is a little below the block's last
// threshold. The largest entries are then selected exactly from those few candidates. If there is
// no guess yet, or the guess was too high, a sample of the residual gives a new one for a second
// scan. The residual is still in the cache by then.
class Selector {
 public:
  void Compress(const BlockArrays& block, const OptimizerStep& step, bool bypass_cache,
                Delta& delta, BlockStats& stats);

 private:
  // Collects the candidates from the block's candidate set instead of with a dense pass. It clears
  // the marks. Returns nothing if the set is not valid or has too few entries.
  std::optional<PassResult> ScanCandidateSet(const BlockArrays& block, float guess);
  // Marks the largest of the first `found` candidates, which must be all the entries whose
  // magnitude is at least `floor`. It moves those to the front, in order, and returns their number.
  size_t RefillCandidateSet(const BlockArrays& block, size_t found, float floor,
                            bool marks_are_clear);

  // Returns a threshold, estimated from a sample, that at least rule.count entries very likely
  // reach.
  float EstimateThreshold(const BlockArrays& block);

  // Moves the `count` largest of the first `found` candidates to the front, in order, and returns
  // the least magnitude among them.
  float KeepLargest(size_t found, size_t count);

  // Puts the first `count` candidates into the delta as plus or minus `magnitude`, and subtracts
  // that from the residual. Returns the decrease in the residual's sum of squares.
  double Emit(size_t count, float magnitude, float* residual, Delta& delta) const;

  // These are not initialised, so the pages that no candidate reaches take no memory.
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  std::unique_ptr<uint32_t[]> positions_;
  std::unique_ptr<float[]> values_;
  // NOLINTEND(modernize-avoid-c-arrays)
  size_t capacity_ = 0;
  std::vector<uint32_t> magnitudes_;
};

}  // namespace weir
