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
  if (job.training.optimizer.adjust_rate) replica.noise_gain_.emplace();
  replica.in_flight_.resize(job.cluster.shards);
  replica.arriving_.resize(job.cluster.shards);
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

StatusOr<DecodedDeltas> Replica::OptimizeAndCompress(const double* loss, float share, double rate,
                                                     const EarlyParts& early) {
  const double gain = noise_gain_ ? noise_gain_->Factor(share) : 1;
  OptimizerStep step = optimizes() ? MakeOptimizerStep(training_.optimizer, optimizer_steps_ + 1,
                                                       rate * share * gain)
                                   : PassGradient(share);
  step.decoupled_decay /= static_cast<float>(gain);
  step.guard = {loss, gradient_squares_.get(), training_.clip_norm,
                std::exchange(known_squares_, 0)};
  return Compress(step, early, optimizes() ? 1 : rate);
}

StatusOr<DecodedDeltas> Replica::CompressMove(float share, bool leads, const EarlyParts& early) {
  move_.reset();
  AddInFlight(-1);
  return Compress(MoveStep(share, leads), early);
}

StatusOr<DecodedDeltas> Replica::Compress(const OptimizerStep& step, const EarlyParts& early,
                                          double scale) {
  refusal_.clear();
  const std::shared_ptr<DeltaSet> deltas = push_pool_.Take();
  const double most_change = guard_ && scale > 0 ? guard_->most_unchecked() / scale : HUGE_VAL;
  WEIR_ASSIGN(stats_, store_->Compress(step, *deltas, early, most_change));
  CompareChecksums();
  if (!stats_.sums.finite()) {
    PushNothing();
    return DecodedDeltas();
  }
  WEIR_TRY(JudgeChange(scale * stats_.largest_change));
  if (!refusal_.empty()) return Refuse(deltas);
  ++optimizer_steps_;
  if (noise_gain_) WEIR_TRY(noise_gain_->Observe(optimizer_steps_, *store_, *device_));
  pushed_squares_ += stats_.sparse_squares;

  std::vector<InFlight> pushes(in_flight_.size(), {deltas});
  if (journal_.active()) {
    ReplicaChange move{ReplicaChange::Kind::kMove, step.moved_share};
    for (int shard = 0; shard < std::ssize(pushes); ++shard)
      move.payloads.push_back(EncodeForJournal(shard, pushes[shard]));
    journal_.Add(std::move(move));
  }
  // Compress has set the local weights to replica + residual before it took this push out of the
  // residual. They therefore include this push, and lack only the earlier ones.
  AddInFlight(1);
  for (size_t shard = 0; shard < pushes.size(); ++shard) in_flight_[shard].push_back(pushes[shard]);
  return DecodedDeltas(deltas);
}

// The weights are read only for a change that is already suspect, so a normal step pays nothing.
Status Replica::JudgeChange(double change) {
  if (!guard_) return OkStatus();
  ChangeGuard& guard = *guard_;
  if (change > guard.most_unchecked()) {
    WEIR_ASSIGN(const double weights, store_->LargestWeightNorm());
    if (!guard.Accepts(change, weights)) {
      refusal_ = fmt::format(
          "it would change {} by a norm of {:.2g}, where recent changes have up to {:.2g} and the "
          "weights {:.2g}",
          store_->tensor_of(stats_.largest_block).name, change, guard.recent(), weights);
      return OkStatus();
    }
  }
  guard.NoteAccepted(change);
  return OkStatus();
}

DecodedDeltas Replica::Refuse(const std::shared_ptr<DeltaSet>& deltas) {
  journal_.Invalidate();
  ForgetOwnState();
  const size_t reported = std::exchange(stats_, {.sums = stats_.sums}).reported;
  if (reported == 0) {
    PushNothing();
    return nullptr;
  }
  std::ranges::for_each(std::span(*deltas).subspan(reported), &Delta::Clear);
  for (std::deque<InFlight>& pushes : in_flight_) pushes.push_back({deltas});
  return deltas;
}

const Payload& Replica::EncodeForJournal(int shard, InFlight& push) {
  if (!push.encoded) {
    push.encoded =
        MakePayload(Encode(*push.deltas, store_->blocks_of(shard), SparseForm::kSplit, device_));
  }
  return push.encoded;
}

void Replica::AddInFlight(float sign) {
  for (int shard = 0; shard < std::ssize(in_flight_); ++shard) {
    for (InFlight& push : in_flight_[shard]) AddToLocalWeights(shard, push, sign);
  }
}

// An error can be ignored here, because a failed device fails again in the next Compress.
void Replica::InvalidateLocalWeights() {
  if (const std::optional<OptimizerStep> move = std::exchange(move_, std::nullopt);
      move && !must_rebuild_) {
    AddInFlight(-1);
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
    for (const size_t id : store_->ids_of(shard)) {
      std::vector<float> expected = read(id, ArrayKind::kWeights);
      std::ranges::transform(expected, read(id, ArrayKind::kResidual), expected.begin(),
                             std::plus());
      for (const InFlight& push : in_flight_[shard]) {
        if (push.deltas) AddDelta((*push.deltas)[id], expected);
      }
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

void Replica::PushNothing() {
  for (std::deque<InFlight>& pushes : in_flight_) pushes.emplace_back();
}

// Pieces come only in sync mode, where the update acknowledges the one push that is in flight. Each
// weight gets the update and then loses the push, in the same order as without pieces.
Status Replica::TakePiece(int shard, const Piece& piece) {
  Arriving& arriving = arriving_[shard];
  const BlockRange blocks = store_->blocks_of(shard);
  if (piece.first != arriving.encoded.size()) return Failed("a piece came out of turn");
  WEIR_TRY(FindDeltas(Bytes(piece.payload), blocks.After(piece.first).sizes, arriving.encoded));
  const size_t end = arriving.ends.emplace_back(arriving.encoded.size());
  if (end == piece.first || end == blocks.size())
    return Failed("a piece must have a delta, and leave one for the update");

  if (in_flight_[shard].size() != 1 || !optimizes() || move_ || must_rebuild_) return OkStatus();
  InFlight& push = in_flight_[shard].front();
  if (!push.deltas || push.removed != piece.first || arriving.added != piece.first)
    return OkStatus();
  const BlockRange fresh = blocks.First(end).After(piece.first);
  store_->ApplyInOrder(
      DecodeInOrder(std::span(arriving.encoded).subspan(piece.first), decoded_, device_), fresh,
      {&BlockArrays::local_weights});
  store_->Apply(*push.deltas, fresh, {&BlockArrays::local_weights}, -1);
  push.removed = arriving.added = end;
  return OkStatus();
}

void Replica::DropPieces(int shard) {
  if (std::exchange(arriving_[shard], {}).added > 0) InvalidateLocalWeights();
}

// The pieces are decoded again, one at a time, which takes far less memory than keeping them.
Status Replica::Apply(int shard, std::span<const Payload> pieces, const DecodedDeltas& decoded) {
  Arriving arrived = std::exchange(arriving_[shard], {});
  const BlockRange blocks = store_->blocks_of(shard);
  const std::initializer_list<ArrayMember> weights = {&BlockArrays::weights};
  const std::initializer_list<ArrayMember> both = {&BlockArrays::weights,
                                                   &BlockArrays::local_weights};
  if (decoded && arrived.ends.empty()) {
    store_->Apply(*decoded, blocks, optimizes() ? both : weights);
  } else if (!Bytes(pieces.back()).empty()) {
    WEIR_TRY(
        FindAllDeltas(*pieces.back(), blocks.After(arrived.encoded.size()).sizes, arrived.encoded));
    arrived.ends.push_back(blocks.size());
  }
  for (size_t begin = 0; const size_t end : arrived.ends) {
    store_->ApplyInOrder(
        DecodeInOrder(std::span(arrived.encoded).first(end).subspan(begin), decoded_, device_),
        blocks.After(begin), optimizes() && begin >= arrived.added ? both : weights);
    begin = end;
  }
  if (journal_.active()) journal_.Add(ReplicaChange::Kind::kUpdate, 1, shard, JoinPieces(pieces));
  return OkStatus();
}

Status Replica::Acknowledge(int shard, int64_t pushes) {
  std::deque<InFlight>& waiting = in_flight_[shard];
  if (pushes < 0 || pushes > std::ssize(waiting))
    return Failed("it acknowledges {} pushes of {}", pushes, waiting.size());
  if (pushes > 0 && arriving_[shard].added > 0)
    return Failed("it acknowledges a push before its update is whole");
  for (; pushes > 0; --pushes) {
    AddToLocalWeights(shard, waiting.front(), -1);
    waiting.pop_front();
  }
  return OkStatus();
}

void Replica::DropPushes() {
  for (std::deque<InFlight>& pushes : in_flight_) {
    if (std::ranges::any_of(pushes, [](const InFlight& push) { return push.deltas != nullptr; }))
      InvalidateLocalWeights();
  }
  for (std::deque<InFlight>& pushes : in_flight_) pushes.clear();
  for (Arriving& arriving : arriving_) arriving.added = 0;
}

void Replica::ForgetOwnState() {
  store_->ClearOwnState();
  journal_.Add({ReplicaChange::Kind::kClearResidual});
  optimizer_steps_ = 0;
  if (noise_gain_) noise_gain_.emplace();
  store_->turns() = {};
  must_rebuild_ = true;
  move_.reset();
}

Status Replica::Refresh() {
  if (!std::exchange(must_rebuild_, false) || !optimizes()) return OkStatus();
  WEIR_TRY(store_->Rebase());
  journal_.Add({ReplicaChange::Kind::kRebase});
  for (Arriving& arriving : arriving_) arriving.added = 0;
  for (std::deque<InFlight>& pushes : in_flight_) {
    for (InFlight& push : pushes) push.removed = 0;
  }
  AddInFlight(1);
  return OkStatus();
}

void Replica::AddToLocalWeights(int shard, InFlight& push, float sign) {
  if (!optimizes() || !push.deltas) return;
  store_->Apply(*push.deltas, store_->blocks_of(shard).After(push.removed),
                {&BlockArrays::local_weights}, sign);
  if (journal_.active())
    journal_.Add(ReplicaChange::Kind::kAddToLocal, sign, shard, EncodeForJournal(shard, push));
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
