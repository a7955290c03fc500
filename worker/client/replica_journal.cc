#include "worker/client/replica_journal.h"

namespace weir {
namespace {

// Past this size, the journal is dropped and the followers copy the arrays.
constexpr size_t kMaxJournalBytes = size_t{1} << 30;
constexpr size_t kBytesPerChange = 128;
constexpr std::array kFollowedArrays = {ArrayKind::kWeights, ArrayKind::kLocalWeights,
                                        ArrayKind::kResidual};

}  // namespace

void ReplicaJournal::Add(ReplicaChange change) {
  if (!changes_) return;
  bytes_ += kBytesPerChange;
  for (const Payload& payload : change.payloads) bytes_ += Bytes(payload).size();
  changes_->push_back(std::move(change));
  if (bytes_ > kMaxJournalBytes) Invalidate();
}

void ReplicaJournal::Add(ReplicaChange::Kind kind, float factor, int shard,
                         const Payload& payload) {
  if (!changes_ || Bytes(payload).empty()) return;
  std::vector<Payload> payloads(shard + 1);
  payloads.back() = payload;
  Add({kind, factor, std::move(payloads)});
}

std::optional<std::vector<ReplicaChange>> ReplicaJournal::Take() {
  bytes_ = 0;
  return std::exchange(changes_, std::vector<ReplicaChange>());
}

StatusOr<ReplicaFollower> ReplicaFollower::Create(const Job& job, const Manifest& manifest,
                                                  Device& device, std::span<float* const> tensors) {
  ReplicaFollower follower;
  follower.device_ = &device;
  WEIR_ASSIGN(follower.store_,
              BlockStore::Create(job, manifest, BlockStore::kAllShards, device, tensors));
  follower.store_->IgnoreMovesOfUnthresholded();
  for (const Block& block : follower.store_->blocks())
    follower.thresholded_.push_back(manifest.tensors[block.tensor].thresholded);
  return follower;
}

Status ReplicaFollower::Repeat(const ReplicaChange& change) {
  using Kind = ReplicaChange::Kind;
  if (change.kind == Kind::kMove) return RepeatMove(change);
  if (change.kind == Kind::kRebase) return store_->Rebase();
  if (change.kind == Kind::kClearResidual) store_->ClearOwnState();
  for (int shard = 0; shard < std::ssize(change.payloads); ++shard) {
    if (Bytes(change.payloads[shard]).empty()) continue;
    const BlockRange blocks = store_->blocks_of(shard);
    WEIR_TRY(Decode(Bytes(change.payloads[shard]), blocks, deltas_, device_));
    if (change.kind == Kind::kUpdate) {
      store_->Apply(deltas_, blocks, {&BlockArrays::weights, &BlockArrays::local_weights});
    } else {
      store_->Apply(deltas_, blocks, {&BlockArrays::local_weights}, change.factor);
    }
  }
  return OkStatus();
}

// A tensor that is not thresholded is pushed in full, so its push is the replica's whole residual.
// Putting that into the residual here has the effect that the replica's own move had.
Status ReplicaFollower::RepeatMove(const ReplicaChange& move) {
  const auto shards = static_cast<int>(move.payloads.size());
  DeltaSet full(thresholded_.size());
  for (int shard = 0; shard < shards; ++shard) {
    const BlockRange blocks = store_->blocks_of(shard);
    WEIR_TRY(Decode(Bytes(move.payloads[shard]), blocks, deltas_, device_));
    for (const size_t id : store_->ids_of(shard)) {
      if (!thresholded_[id]) full[id] = deltas_[id];
    }
    store_->Apply(full, blocks, {&BlockArrays::residual});
  }
  WEIR_TRY(store_->Rebase({.moved_share = move.factor, .exact_share = 0}));
  for (int shard = 0; shard < shards; ++shard)
    store_->Apply(deltas_, store_->blocks_of(shard), {&BlockArrays::residual}, -1);
  store_->EndTurns(deltas_);
  return OkStatus();
}

Status ReplicaFollower::WriteBlock(size_t id, std::string_view bytes) {
  const size_t each = bytes.size() / kFollowedArrays.size();
  for (const ArrayKind array : kFollowedArrays) {
    const bool stays_zero = array == ArrayKind::kResidual && !thresholded_.at(id);
    if (!stays_zero) WEIR_TRY(store_->Write(id, array, bytes.substr(0, each)));
    bytes.remove_prefix(each);
  }
  return OkStatus();
}

std::string ReadForFollower(BlockStore& store, size_t id) {
  std::string bytes;
  for (const ArrayKind array : kFollowedArrays) bytes += store.Read(id, array);
  return bytes;
}

}  // namespace weir
