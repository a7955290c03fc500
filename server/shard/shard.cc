#include "server/shard/shard.h"

#include "common/base/time.h"

namespace weir {
namespace {

constexpr uint64_t kUpdatesPerChecksum = 16;

// With at least one entry for this many weights, most of a block's cache lines are touched. Reading
// the block in order is then faster than fetching single lines and keeping a candidate set.
constexpr size_t kWeightsPerEntryForScan = 24;

// Each push's delta is in a different place, so the hardware would start to prefetch it too late.
void Prefetch(const EncodedDelta& delta) {
  constexpr size_t kLine = 64;
  constexpr size_t kMostBytes = 2048;
  for (size_t at = 0; at < std::min(delta.bytes.size(), kMostBytes); at += kLine)
    __builtin_prefetch(delta.bytes.data() + at);
}

Status CheckRatio(float ratio) { return ratio == 0 ? OkStatus() : BlockStore::CheckRatio(ratio); }

}  // namespace

Shard::Shard(const OptimizerSpec& optimizer, int index, CpuDevice& device,
             std::unique_ptr<BlockStore> store)
    : optimizer_(optimizer),
      index_(index),
      device_(&device),
      store_(std::move(store)),
      weights_(store_->weights_of(index)),
      scratch_(device.threads()),
      update_(ids().size()) {}

StatusOr<Shard> Shard::Create(const Job& job, const Manifest& manifest, int index,
                              CpuDevice& device) {
  WEIR_ASSIGN(std::unique_ptr<BlockStore> store, BlockStore::Create(job, manifest, index, device));
  return Shard(job.training.optimizer, index, device, std::move(store));
}

Status Shard::Receive(const Piece& piece, PushDeltas& deltas) {
  const size_t before = deltas.encoded.size();
  if (piece.first < before) return OkStatus();  // a duplicate
  if (piece.first > before) return Failed("a piece before block {} is missing", piece.first);
  WEIR_TRY(CheckRatio(deltas.ratio = piece.ratio));
  deltas.job_step = piece.job_step;
  deltas.payloads.push_back(piece.payload);
  Stopwatch watch;
  Status found = FindDeltas(Bytes(piece.payload), blocks().After(before).sizes, deltas.encoded);
  if (found.ok() && (deltas.encoded.size() == before || deltas.encoded.size() == ids().size()))
    found = Failed("a piece must have a delta, and leave one for the push");
  aggregate_seconds_ += watch.Lap();
  if (!found.ok()) deltas.encoded.resize(before);
  return found;
}

Status Shard::Receive(const Push& push, PushDeltas& deltas) {
  const size_t before = deltas.encoded.size();
  if (before == 0 && (!push.trained() || Bytes(push.payload).empty())) return OkStatus();
  if (optimizer_.placement == Placement::kShard &&
      !(push.share > 0 && push.share <= 1 && push.rate >= 0))
    return Failed("it pushed with share {} and rate {}", push.share, push.rate);
  WEIR_TRY(CheckRatio(deltas.ratio = push.ratio));
  deltas.job_step = push.job_step;
  deltas.payloads.push_back(push.payload);
  Stopwatch watch;
  Status found = FindAllDeltas(Bytes(push.payload), blocks().After(before).sizes, deltas.encoded);
  aggregate_seconds_ += watch.Lap();
  if (!found.ok()) deltas.encoded.resize(before);
  return found;
}

void Shard::DropExact(PushDeltas& deltas) const {
  for (size_t place = 0; place < deltas.encoded.size(); ++place) {
    if (store_->arrays(ids()[place]).exact) deltas.encoded[place] = kNoChange;
  }
}

void Shard::Aggregate(const Push& push, PushDeltas deltas) {
  if (!push.trained()) return;
  if (deltas.ratio != 0) store_->SetRatio(deltas.ratio).IgnoreError();  // Receive has checked it
  aggregated_ = true;
  NoteJobStep(push.job_step);
  share_ += push.share;
  rate_ += double{push.share} * push.rate;
  for (const Payload& payload : deltas.payloads) waiting_bytes_ += std::ssize(Bytes(payload));
  waiting_.push_back(std::move(deltas));
  if (2 * waiting_bytes_ >= bytes()) AddWaiting();  // which bounds their memory
}

void Shard::NoteJobStep(int64_t step) {
  const auto [least, most] = job_steps_.value_or(std::pair(step, step));
  job_steps_ = {std::min(least, step), std::max(most, step)};
}

void Shard::AddWaiting() {
  if (!waiting_.empty()) Pass({}, ids().size(), nullptr);
}

void Shard::Pass(std::span<PushDeltas* const> arriving, size_t end, const OptimizerStep* step) {
  if (step != nullptr) ApplyUpdate();
  if (step != nullptr && selected_ == 0 && job_steps_)
    store_->turns().Advance(job_steps_->first, job_steps_->second);
  Stopwatch watch;
  std::vector<PushDeltas*> pushes;
  pushes.reserve(waiting_.size() + arriving.size());
  for (PushDeltas& push : waiting_) pushes.push_back(&push);
  pushes.insert(pushes.end(), arriving.begin(), arriving.end());
  size_t begin = step != nullptr ? selected_ : end;
  for (const PushDeltas* push : pushes) begin = std::min(begin, push->added);

  device_->ForEach(end - begin, [&](size_t i, size_t thread) {
    const size_t place = begin + i;
    Scratch& scratch = scratch_[thread];
    Stopwatch own;
    AddToBlock(place, pushes, scratch.delta);
    scratch.adding_seconds += own.Lap();
    if (step == nullptr || place < selected_) return;
    store_->CompressBlock(place, *step, device_->selector(thread), update_[place]);
    scratch.selecting_seconds += own.Lap();
  });
  for (PushDeltas* push : pushes) push->added = std::max(push->added, end);
  if (step != nullptr) selected_ = end;
  if (end == ids().size()) {
    waiting_.clear();
    waiting_bytes_ = 0;
  }

  // The elapsed time is divided between the two totals as the threads' time was.
  double adding = 0;
  double selecting = 0;
  for (Scratch& scratch : scratch_) {
    adding += std::exchange(scratch.adding_seconds, 0);
    selecting += std::exchange(scratch.selecting_seconds, 0);
  }
  const double scale = watch.Lap() / std::max(adding + selecting, 1e-12);
  aggregate_seconds_ += scale * adding;
  publish_seconds_ += scale * selecting;
}

void Shard::AddToBlock(size_t place, std::span<PushDeltas* const> pushes, Delta& scratch) {
  const auto delta_of = [place](const PushDeltas* push) -> const EncodedDelta& {
    return place >= push->added && place < push->encoded.size() ? push->encoded[place] : kNoChange;
  };
  const BlockArrays& block = store_->arrays(ids()[place]);
  const bool gradients = optimizer_.placement == Placement::kShard;
  float* target = gradients ? block.gradient : block.residual;
  size_t entries = 0;
  for (const PushDeltas* push : pushes) entries += delta_of(push).count;
  const bool scans = entries * kWeightsPerEntryForScan >= block.size;
  if (scans) {
    if (block.candidate_set != nullptr) block.candidate_set->Forget();
    ReadIntoCache({target, block.size});
  } else if (block.candidate_set != nullptr && entries > 0) {
    block.candidate_set->Prefetch();
  }
  for (size_t i = 0; i < pushes.size(); ++i) {
    if (i + 1 < pushes.size()) Prefetch(delta_of(pushes[i + 1]));
    if (delta_of(pushes[i]).count == 0) continue;
    DecodeDelta(delta_of(pushes[i]), scratch);
    scans ? AddToCached(scratch, target) : Add({target, &scratch, 1, block.candidate_set});
  }
}

Payload Shard::EncodeFrom(size_t begin) {
  Stopwatch watch;
  Payload payload = MakePayload(
      Encode(update_, blocks().First(selected_).After(begin), SparseForm::kSplit, device_));
  publish_seconds_ += watch.Lap();
  return payload;
}

Payload Shard::SelectPiece(std::span<PushDeltas* const> arriving, size_t end) {
  const size_t begin = selected_;
  for (const PushDeltas* push : arriving) {
    if (push->ratio != 0) store_->SetRatio(push->ratio).IgnoreError();
    if (!push->encoded.empty()) NoteJobStep(push->job_step);
  }
  aggregated_ = true;
  const OptimizerStep none;
  Pass(arriving, end, &none);
  return EncodeFrom(begin);
}

StatusOr<Payload> Shard::FinishUpdate() {
  WEIR_ASSIGN(Payload rest, TakeLargest());
  unapplied_ = unapplied_ || rest != nullptr;
  return rest;
}

StatusOr<Payload> Shard::TakeLargest() {
  if (!aggregated_) return Payload();
  OptimizerStep step;
  if (optimizer_.placement == Placement::kShard) {
    // The step uses the mean of the gradients, and a rate proportional to their total share.
    step = MakeOptimizerStep(optimizer_, ++optimizer_steps_, rate_);
    step.gradient_scale = static_cast<float>(1 / share_);
    step.clear_gradient = true;
  }
  aggregated_ = false;
  share_ = rate_ = 0;
  const size_t begin = selected_;
  Pass({}, ids().size(), &step);
  job_steps_.reset();
  WEIR_ASSIGN(stats_, store_->Summarize(update_));
  Payload rest = EncodeFrom(begin);
  selected_ = 0;
  return rest;
}

void Shard::ApplyUpdate() {
  if (!std::exchange(unapplied_, false)) return;
  Stopwatch watch;
  store_->Apply(update_, blocks(), {&BlockArrays::weights});
  publish_seconds_ += watch.Lap();
}

std::vector<Checksum> Shard::ChecksumDue(uint64_t number) {
  if (number % kUpdatesPerChecksum != 0 || ids().empty()) return {};
  ApplyUpdate();
  const size_t id = ids()[number / kUpdatesPerChecksum % ids().size()];
  return {{id, store_->Checksum(id)}};
}

std::vector<Checksum> Shard::AllChecksums() {
  ApplyUpdate();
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
  array == ArrayKind::kWeights ? ApplyUpdate() : AddWaiting();
  return MakePayload(store_->Read(id, array));
}

Status Shard::Write(const BlockData& data) {
  WEIR_TRY(CheckHeld(data.block, data.array));
  ApplyUpdate();
  AddWaiting();
  return store_->Write(data.block, data.array, Bytes(data.payload));
}

}  // namespace weir
