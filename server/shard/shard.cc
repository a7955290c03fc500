#include "server/shard/shard.h"

#include "common/base/time.h"

namespace weir {
namespace {

constexpr uint64_t kUpdatesPerChecksum = 16;

}  // namespace

StatusOr<Shard> Shard::Create(const Job& job, const Manifest& manifest, int index, Device& device) {
  WEIR_ASSIGN(std::unique_ptr<BlockStore> store, BlockStore::Create(job, manifest, index, device));
  return Shard(job.training.optimizer, index, std::move(store));
}

Status Shard::Aggregate(const Push& push) {
  if (!push.trained()) return OkStatus();
  const bool gradients = optimizer_.placement == Placement::kShard;
  if (gradients && !(push.share > 0 && push.share <= 1 && push.rate >= 0)) {
    return Failed("it pushed with share {} and rate {}", push.share, push.rate);
  }
  Stopwatch watch;
  WEIR_ASSIGN(deltas_, Decode(Bytes(push.payload), store_->blocks_of(index_), std::move(deltas_)));
  if (push.ratio != 0) WEIR_TRY(store_->SetRatio(push.ratio));
  store_->Apply(deltas_, index_, gradients ? &BlockArrays::gradient : &BlockArrays::residual);
  aggregated_ = true;
  share_ += push.share;
  rate_ += double{push.share} * push.rate;
  aggregate_seconds_ += watch.Lap();
  return OkStatus();
}

StatusOr<Payload> Shard::UpdateWeights() {
  if (!aggregated_) return Payload();
  Stopwatch watch;
  OptimizerStep step;
  if (optimizer_.placement == Placement::kShard) {
    // The step uses the mean of the gradients, and a rate proportional to their total share.
    step = MakeOptimizerStep(optimizer_, ++optimizer_steps_, rate_);
    step.gradient_scale = static_cast<float>(1 / share_);
    step.clear_gradient = true;
  }
  aggregated_ = false;
  share_ = rate_ = 0;
  WEIR_ASSIGN(CompressedStep compressed, store_->Compress(step, std::move(deltas_)));
  deltas_ = std::move(compressed.deltas);
  stats_ = compressed.stats;
  store_->Apply(deltas_, index_, &BlockArrays::weights);
  Payload update = MakePayload(Encode(deltas_, store_->blocks_of(index_)));
  publish_seconds_ += watch.Lap();
  return update;
}

std::vector<Checksum> Shard::ChecksumDue(uint64_t number) {
  if (number % kUpdatesPerChecksum != 0 || ids().empty()) return {};
  const size_t id = ids()[number / kUpdatesPerChecksum % ids().size()];
  return {{id, store_->Checksum(id)}};
}

std::vector<Checksum> Shard::AllChecksums() {
  std::vector<Checksum> checksums;
  for (const size_t id : ids()) checksums.push_back({id, store_->Checksum(id)});
  return checksums;
}

Status Shard::CheckHeld(size_t id, ArrayKind array) const {
  return store_->holds(id) && store_->has(array)
             ? OkStatus()
             : Failed("shard {} does not hold block {}", index_, id);
}

StatusOr<Payload> Shard::Read(size_t id, ArrayKind array) {
  WEIR_TRY(CheckHeld(id, array));
  return MakePayload(store_->Read(id, array));
}

Status Shard::Write(const BlockData& data) {
  WEIR_TRY(CheckHeld(data.block, data.array));
  return store_->Write(data.block, data.array, Bytes(data.payload));
}

}  // namespace weir
