#pragma once

#include <optional>
#include <vector>

#include "common/params/device/candidate_set.h"
#include "common/params/device/cpu_passes.h"

namespace weir {

// DeltaKernels::Release for one block at a time, with the scratch memory of one thread.
//
// The dense pass collects the entries above a guess, a little under the block's last threshold.
// The exact largest entries are then picked from those few. If there is no guess yet or it was
// too high, a sample of the residual, now in cache, gives a new one for a second scan.
class Selector {
 public:
  void Compress(const BlockArrays& block, const OptimizerStep& step, bool bypass_cache,
                Delta& delta, BlockStats& stats);

 private:
  // As the dense pass, but from the block's watch, unless that finds too few.
  std::optional<PassResult> ScanCandidateSet(const BlockArrays& block, float guess);
  // The first `found` candidates are all the entries from `floor` up.
  void StartCandidateSet(const BlockArrays& block, size_t found, float floor) const;

  // A threshold that the rule's count of entries very likely reach.
  float EstimateThreshold(const BlockArrays& block);

  // Moves the `count` largest of the first `found` candidates to the front, in order, and returns
  // the least magnitude among them.
  float KeepLargest(size_t found, size_t count);

  // Moves the first `count` candidates from the residual to the delta, at `magnitude`. Returns by
  // how much the residual's sum of squares falls.
  double Emit(size_t count, float magnitude, float* residual, Delta& delta) const;

  std::vector<uint32_t> positions_;
  std::vector<float> values_;
  std::vector<uint32_t> magnitudes_;
};

}  // namespace weir
