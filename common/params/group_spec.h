// Which arrays a daemon keeps for each group of tensors. This follows from the job alone.
#pragma once

#include <vector>

#include "common/job/job.h"
#include "common/params/blocks/layout.h"
#include "common/params/device/block_arrays.h"

namespace weir {

// Selects one of a block's arrays.
using ArrayMember = float* BlockArrays::*;
ArrayMember MemberOf(ArrayKind array);

// A worker's store has every block. A shard's store has only its own. A relay has a worker's store
// with only weights, and for each shard a shard's store with only a residual.
enum class StoreRole : uint8_t { kWorker, kShard };

// The tensors of a group are stored and changed in the same way.
enum class GroupKind : uint8_t {
  kDense,  // float32 values, whose changes are averaged over the workers
  kExact,  // bit patterns (TensorInfo::exact), which only the worker in slot 0 changes
};
inline GroupKind KindOf(const TensorInfo& tensor) {
  return tensor.exact ? GroupKind::kExact : GroupKind::kDense;
}

struct GroupSpec {
  GroupKind kind = GroupKind::kDense;
  std::vector<ArrayMember> arrays;  // that the store allocates for each block
  // For an all-reduce, which holds nothing back. The residual is then another name for the
  // weights, so the optimizer changes the weights directly and nothing is compressed.
  bool in_place = false;
};

GroupSpec MakeGroupSpec(const Job& job, StoreRole role, GroupKind kind = GroupKind::kDense);

// The bytes that a store allocates for each weight of a dense tensor.
int BytesPerWeight(const Job& job, StoreRole role);

// The arrays that a checkpoint holds. A worker saves no weights, because the shards do.
std::vector<ArrayKind> SavedArrays(const Job& job, StoreRole role);

}  // namespace weir
