#include "worker/client/replica.h"

#include <algorithm>

#include "common/base/log.h"

namespace weir {
namespace {

void AddDelta(const Delta& delta, std::vector<float>& values) {
  for (const uint32_t entry : delta.entries)
    values[entry / 2] += entry % 2 == 0 ? delta.magnitude : -delta.magnitude;
  for (size_t i = 0; i < delta.values.size(); ++i) values[i] += delta.values[i];
}

// The largest difference, divided by the largest magnitude. It is 1 if `found` is not finite.
float RelativeDifference(const std::vector<float>& found, const std::vector<float>& expected) {
  if (!AllFinite({reinterpret_cast<const char*>(found.data()), found.size() * sizeof(float)}))
    return 1;
  float difference = 0;
  float magnitude = kLeastSent;
  for (size_t i = 0; i < found.size(); ++i) {
    difference = std::max(difference, std::abs(found[i] - expected[i]));
    magnitude = std::max({magnitude, std::abs(found[i]), std::abs(expected[i])});
  }
  return difference / magnitude;
}

}  // namespace

StatusOr<Replica> Replica::Create(const Job& job, const Manifest& manifest, Device& device,
                                  std::span<float* const> tensors) {
  Replica replica(job, device);
  WEIR_ASSIGN(replica.store_,
              BlockStore::Create(job, manifest, BlockStore::kAllShards, device, tensors));
  WEIR_ASSIGN(replica.gradient_squares_, device.Allocate<double>(1));
  const std::span<const Block> blocks = replica.store_->blocks();
  for (size_t tensor = 0; tensor < manifest.tensors.size(); ++tensor) {
    replica.first_blocks_.push_back(FirstBlockOf(blocks, tensor));
    replica.tensor_sizes_.push_back(manifest.tensors[tensor].size());
  }
  replica.in_flight_.resize(job.cluster.shards);
  const size_t largest = std::ranges::max(blocks, {}, &Block::size).size;
  for (int shard = 0; shard < job.cluster.shards; ++shard) {
    replica.checks_.push_back({std::pmr::string(device.host_memory())});
    replica.checks_.back().weights.reserve(std::max<size_t>(largest, 64) * sizeof(float));
  }
  return replica;
}

Status Replica::Load(std::span<const std::vector<float>> tensors) {
  WEIR_TRY(store_->WriteWeights(tensors));
  must_rebuild_ = true;
  return OkStatus();
}

TensorView Replica::tensor(size_t index) const {
  if (tensor_sizes_[index] == 0) return {};
  const BlockArrays& arrays = store_->arrays(first_blocks_[index]);
  return {optimizes() ? arrays.local_weights : arrays.weights, arrays.weights, arrays.gradient};
}

// The squares are summed now, while the gradient is still in cache.
void Replica::GradientReady(size_t tensor, std::optional<double> squares) {
  known_squares_ += squares.value_or(0);
  if (squares) return;
  device_->delta_kernels().AddSquares(this->tensor(tensor).gradient, tensor_sizes_[tensor],
                                      gradient_squares_.get(), nullptr);
}

StatusOr<std::vector<Payload>> Replica::OptimizeAndCompress(const double* loss, float share,
                                                            double rate) {
  OptimizerStep step =
      optimizes() ? MakeOptimizerStep(training_.optimizer, optimizer_steps_ + 1, rate * share)
                  : PassGradient(share);
  step.guard = {loss, gradient_squares_.get(), training_.clip_norm,
                std::exchange(known_squares_, 0)};
  return Compress(step);
}

StatusOr<std::vector<Payload>> Replica::CompressMove(float share, bool leads) {
  move_.reset();
  WEIR_TRY(AddInFlight(-1));
  return Compress(MoveStep(share, leads));
}

StatusOr<std::vector<Payload>> Replica::Compress(const OptimizerStep& step) {
  WEIR_ASSIGN(CompressedStep compressed, store_->Compress(step, std::move(deltas_)));
  deltas_ = std::move(compressed.deltas);
  stats_ = compressed.stats;
  CompareChecksums();
  if (!stats_.sums.finite()) return CompressNothing();
  ++optimizer_steps_;
  pushed_squares_ += stats_.sparse_squares;

  std::vector<Payload> pushes;
  pushes.reserve(in_flight_.size());
  for (int shard = 0; shard < std::ssize(in_flight_); ++shard)
    pushes.push_back(MakePayload(Encode(deltas_, store_->blocks_of(shard))));
  journal_.Add({ReplicaChange::Kind::kMove, step.moved_share, pushes});
  // Compress has set the local weights to replica + residual before it took this push out of the
  // residual. They therefore include this push, and lack only the earlier ones.
  WEIR_TRY(AddInFlight(1));
  for (size_t shard = 0; shard < pushes.size(); ++shard) in_flight_[shard].push_back(pushes[shard]);
  return pushes;
}

Status Replica::AddInFlight(float sign) {
  for (int shard = 0; shard < std::ssize(in_flight_); ++shard) {
    for (const Payload& push : in_flight_[shard]) WEIR_TRY(AddToLocalWeights(shard, push, sign));
  }
  return OkStatus();
}

// Errors can be ignored here. The worker's own pushes always decode, and a failed device fails
// again in the next Compress.
void Replica::InvalidateLocalWeights() {
  if (const std::optional<OptimizerStep> move = std::exchange(move_, std::nullopt);
      move && !must_rebuild_) {
    AddInFlight(-1).IgnoreError();
    store_->Rebase(*move).IgnoreError();
    journal_.Invalidate();
  }
  must_rebuild_ = true;
}

StatusOr<std::vector<float>> Replica::MeasureMove() {
  std::vector<float> moves(tensor_sizes_.size());
  const auto read = [&](size_t id, ArrayKind array) {
    std::vector<float> values(store_->blocks()[id].size);
    device_->Download(values.data(), store_->arrays(id).*MemberOf(array),
                      values.size() * sizeof(float));
    return values;
  };
  for (int shard = 0; shard < std::ssize(in_flight_); ++shard) {
    const ShardBlocks& owned = store_->blocks_of(shard);
    std::vector<DeltaSet> pushes;
    for (const Payload& push : in_flight_[shard]) {
      WEIR_ASSIGN(pushes.emplace_back(), Decode(Bytes(push), owned));
    }
    for (size_t i = 0; i < owned.ids.size(); ++i) {
      const size_t id = owned.ids[i];
      std::vector<float> expected = read(id, ArrayKind::kWeights);
      std::ranges::transform(expected, read(id, ArrayKind::kResidual), expected.begin(),
                             std::plus());
      for (const DeltaSet& push : pushes) AddDelta(push.deltas[owned.first + i], expected);
      float& move = moves[store_->blocks()[id].tensor];
      move = std::max(move, RelativeDifference(read(id, ArrayKind::kLocalWeights), expected));
    }
  }
  WEIR_TRY(device_->Wait());
  return moves;
}

Status Replica::ResetLocalWeights() {
  InvalidateLocalWeights();
  journal_.Invalidate();
  store_->ResetLocalWeights();
  return device_->Wait();
}

std::vector<Payload> Replica::CompressNothing() {
  for (std::deque<Payload>& pushes : in_flight_) pushes.emplace_back();
  return std::vector<Payload>(in_flight_.size());
}

Status Replica::Apply(int shard, const Payload& update) {
  WEIR_ASSIGN(deltas_, Decode(Bytes(update), store_->blocks_of(shard), std::move(deltas_)));
  store_->Apply(deltas_, shard, &BlockArrays::weights);
  if (optimizes()) store_->Apply(deltas_, shard, &BlockArrays::local_weights);
  journal_.Add(ReplicaChange::Kind::kUpdate, 1, shard, update);
  return OkStatus();
}

Status Replica::Acknowledge(int shard, int64_t pushes) {
  std::deque<Payload>& waiting = in_flight_[shard];
  if (pushes < 0 || pushes > std::ssize(waiting))
    return Failed("it acknowledges {} pushes of {}", pushes, waiting.size());
  for (; pushes > 0; --pushes) {
    WEIR_TRY(AddToLocalWeights(shard, waiting.front(), -1));
    waiting.pop_front();
  }
  return OkStatus();
}

void Replica::DropPushes() {
  for (std::deque<Payload>& pushes : in_flight_) {
    if (std::ranges::any_of(pushes, [](const Payload& push) { return push != nullptr; }))
      InvalidateLocalWeights();
  }
  for (std::deque<Payload>& pushes : in_flight_) pushes.clear();
}

void Replica::ForgetOwnState() {
  store_->ClearOwnState();
  journal_.Add({ReplicaChange::Kind::kClearResidual});
  optimizer_steps_ = 0;
  must_rebuild_ = true;
  move_.reset();
}

Status Replica::Refresh() {
  if (!std::exchange(must_rebuild_, false) || !optimizes()) return OkStatus();
  WEIR_TRY(store_->Rebase());
  journal_.Add({ReplicaChange::Kind::kRebase});
  return AddInFlight(1);
}

Status Replica::AddToLocalWeights(int shard, const Payload& push, float sign) {
  if (!optimizes()) return OkStatus();
  WEIR_ASSIGN(deltas_, Decode(Bytes(push), store_->blocks_of(shard), std::move(deltas_)));
  store_->Apply(deltas_, shard, &BlockArrays::local_weights, sign);
  journal_.Add(ReplicaChange::Kind::kAddToLocal, sign, shard, push);
  return OkStatus();
}

void Replica::WarnIfMostlyHeldBack(const CompressionSpec& compression) const {
  if (!MostlyHeldBack()) return;
  LogWarning(
      "most of what the workers learnt was never sent, so the model is worse than the training "
      "loss suggests; train longer, or lower compression.{}",
      compression.threshold > 0 ? "threshold" : "ratio");
}

Status Replica::CheckOwner(int shard, size_t block) const {
  if (store_->holds(block) && store_->blocks()[block].shard == shard) return OkStatus();
  return Failed("block {} is not its own", block);
}

Status Replica::StartCheck(int shard, const Checksum& checksum) {
  WEIR_TRY(CheckOwner(shard, checksum.block));
  Check& check = checks_[shard];
  if (check.expected) WEIR_TRY(FinishChecks());
  const BlockArrays& block = store_->arrays(checksum.block);
  check.expected = checksum;
  check.weights.resize(block.size * sizeof(float));
  device_->StartDownload(check.weights.data(), block.weights, check.weights.size());
  return OkStatus();
}

Status Replica::FinishChecks() {
  WEIR_TRY(device_->Wait());
  CompareChecksums();
  return OkStatus();
}

void Replica::CompareChecksums() {
  for (int shard = 0; shard < std::ssize(checks_); ++shard) {
    const std::optional<Checksum> expected = std::exchange(checks_[shard].expected, std::nullopt);
    if (expected && ChecksumOf(checks_[shard].weights) != expected->value)
      mismatches_.emplace_back(shard, expected->block);
  }
}

Status Replica::Replace(int shard, const BlockData& data) {
  WEIR_TRY(CheckOwner(shard, data.block));
  if (checks_[shard].expected) WEIR_TRY(FinishChecks());
  std::erase(mismatches_,
             std::pair(shard, data.block));  // the mismatch was in the block that is being replaced
  InvalidateLocalWeights();
  resumed_ = true;
  journal_.Invalidate();
  return store_->Write(data.block, ArrayKind::kWeights, Bytes(data.payload));
}

}  // namespace weir
