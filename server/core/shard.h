#pragma once

#include <memory>

#include "common/device/block_store.h"
#include "common/protocol/messages.h"

namespace weir {

// A shard's numbers: its part of the model, the residual, and the optimizer if it runs here.
class Shard {
 public:
  // `device` must outlive the shard.
  static StatusOr<Shard> Create(const Job& job, const Manifest& manifest, int index,
                                Device& device);

  // Takes time in proportion to the push's entries. A malformed push changes nothing.
  Status Fold(const Push& push);

  // Moves what has crossed the threshold from the residual to the weights, and returns it encoded.
  // With nothing folded since the last call, nothing moves.
  StatusOr<Payload> Release();

  // The checksums that go with an update: now and then one block's, and all with the final one.
  std::vector<Checksum> ChecksumsFor(const Update& update);

  StatusOr<Payload> ReadBlock(size_t id);
  const ReleaseStats& stats() const { return stats_; }

 private:
  Shard(const OptimizerSpec& optimizer, int index, std::unique_ptr<BlockStore> store)
      : optimizer_(optimizer), index_(index), store_(std::move(store)) {}

  OptimizerSpec optimizer_;
  int index_;
  std::unique_ptr<BlockStore> store_;
  ReleaseStats stats_;
  int64_t optimizer_steps_ = 0;

  // Since the last release.
  bool folded_ = false;
  double share_ = 0;
  double rate_ = 0;  // the sum of share x rate
};

}  // namespace weir
