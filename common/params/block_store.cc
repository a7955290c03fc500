#include "common/params/block_store.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "common/job/divergence.h"
#include "common/params/device/cpu_add.h"

namespace weir {
namespace {

// If more than one entry in this many is sent, scanning the whole residual is faster than keeping
// a candidate set.
constexpr uint32_t kCandidateSetRarity = 128;

constexpr Rule kCompressNothing{.select = Select::kFixed, .threshold = HUGE_VALF};

// The order of the arrays in a store's memory.
constexpr std::array kArrayOrder = {&BlockArrays::weights,  &BlockArrays::residual,
                                    &BlockArrays::gradient, &BlockArrays::momentum,
                                    &BlockArrays::squares,  &BlockArrays::local_weights};

// A block that has not changed costs no traffic, whatever its rule.
void ClearIfUnchanged(Delta& delta) {
  if (delta.entries.empty() &&
      std::ranges::all_of(delta.values, [](float value) { return value == 0; }))
    delta.Clear();
}

double ChangeOf(const Delta& delta, const BlockStats& stats) {
  const double sent = delta.values.empty() ? static_cast<double>(delta.entries.size()) *
                                                 delta.magnitude * delta.magnitude
                                           : stats.dense_squares;
  return std::sqrt(stats.residual_squares + sent);
}

double LeastRatio(const CompressionSpec& compression) {
  return compression.automatic ? kLeastAutoRatio : compression.ratio;
}

size_t Aligned(size_t size) {
  return (size + kBlockAlignment - 1) / kBlockAlignment * kBlockAlignment;
}

}  // namespace

BlockStore::BlockStore(const Job& job, const Manifest& manifest, int shard, Device& device)
    : device_(device),
      scripted_(job.scripted),
      manifest_{.tensors = manifest.tensors},
      compression_(job.compression),
      direction_(shard == kAllShards ? Direction::kPush : Direction::kUpdate),
      blocks_(CutIntoBlocks(manifest, job.cluster.shards)),
      shards_(job.cluster.shards),
      index_(blocks_.size(), kAbsent) {
  const StoreRole role = shard == kAllShards ? StoreRole::kWorker : StoreRole::kShard;
  for (const GroupKind kind : {GroupKind::kDense, GroupKind::kExact})
    groups_.push_back(MakeGroupSpec(job, role, kind));
  for (size_t id = 0; id < blocks_.size(); ++id) {
    const Block& block = blocks_[id];
    if (role == StoreRole::kShard && block.shard != shard) continue;
    ShardBlocks& owned = shards_[block.shard];
    ids_.push_back(id);
    owned.ids.push_back(id);
    owned.places.push_back(index_[id] = arrays_.size());
    owned.sizes.push_back(block.size);
    trained_.push_back(!scripted_ || tensor_of(id).thresholded);
    arrays_.push_back({.size = block.size, .exact = GroupOf(id).kind == GroupKind::kExact});
  }
  takes_turns_.resize(arrays_.size());
  stats_.resize(arrays_.size());
  thresholds_.resize(arrays_.size());
  candidate_sets_.resize(arrays_.size());
}

StatusOr<std::unique_ptr<BlockStore>> BlockStore::Create(const Job& job, const Manifest& manifest,
                                                         int shard, Device& device,
                                                         std::span<float* const> tensors) {
  std::unique_ptr<BlockStore> store(new BlockStore(job, manifest, shard, device));
  WEIR_TRY(store->Allocate());
  // The device reserves room for the longest messages that the job may come to send.
  store->SetRules(LeastRatio(job.compression));
  WEIR_TRY(device.delta_kernels().Reserve(store->arrays_));
  if (job.compression.automatic) store->SetRules(job.compression.ratio);
  store->SetFirstWeights(job, manifest, tensors);
  WEIR_TRY(device.Wait());
  return store;
}

size_t BlockStore::WorkerBytes(const Job& job, const Manifest& manifest, Device& device) {
  BlockStore store(job, manifest, kAllShards, device);
  store.SetRules(LeastRatio(job.compression));
  return store.CountValues() * sizeof(float) + device.delta_kernels().ScratchBytes(store.arrays_);
}

const GroupSpec& BlockStore::GroupOf(size_t id) const {
  return groups_[static_cast<size_t>(KindOf(manifest_.tensors[blocks_[id].tensor]))];
}

void BlockStore::SetRules(double ratio) {
  compression_.ratio = ratio;
  const std::vector<Rule> rules = PlanRules(manifest_, blocks_, compression_, direction_);
  most_encoded_bytes_ = MaxEncodedBytes(blocks_, rules);
  turn_period_ = compression_.turns ? TurnPeriod(ratio) : 1;
  for (size_t id = 0; id < blocks_.size(); ++id) {
    if (!holds(id)) continue;
    BlockArrays& block = arrays_[index_[id]];
    block.rule = GroupOf(id).in_place ? kCompressNothing : rules[id];
    takes_turns_[index_[id]] = compression_.turns && TakesTurns(blocks_[id], block.rule);
    if (takes_turns_[index_[id]]) block.rule = RuleForTurn(blocks_[id], block.rule, turn_period_);
    const bool tracked = direction_ == Direction::kUpdate && block.gradient == nullptr &&
                         block.rule.select == Select::kLargest &&
                         block.rule.count < block.size / kCandidateSetRarity;
    CandidateSet& candidate_set = candidate_sets_[index_[id]];
    candidate_set.Forget();
    block.candidate_set = tracked ? &candidate_set : nullptr;
  }
}

bool BlockStore::Waits(size_t place) const {
  return takes_turns_[place] && !turns_.Due(ids_[place], turn_period_);
}

bool BlockStore::HadTurn(size_t place, const Delta& delta) const {
  return takes_turns_[place] && !delta.entries.empty();
}

void BlockStore::EndTurns(const DeltaSet& deltas) {
  if (!compression_.turns) return;
  chosen_.clear();
  for (size_t place = 0; place < arrays_.size(); ++place) {
    if (HadTurn(place, deltas[place])) chosen_.push_back(arrays_[place]);
  }
  device_.delta_kernels().ShrinkResiduals(chosen_, kKeptAfterTurn, device_.stream());
}

Status BlockStore::CheckRatio(double ratio) {
  return ratio >= 1 && ratio <= 1e6 ? OkStatus() : Failed("a compression ratio of {}", ratio);
}

Status BlockStore::SetRatio(double ratio) {
  WEIR_TRY(CheckRatio(ratio));
  if (ratio != compression_.ratio) SetRules(ratio);
  return OkStatus();
}

void BlockStore::SetFirstWeights(const Job& job, const Manifest& manifest,
                                 std::span<float* const> tensors) {
  std::vector<float> values;
  for (size_t id = 0; id < blocks_.size(); ++id) {
    if (!holds(id)) continue;
    const Block& block = blocks_[id];
    BlockArrays& own = arrays_[index_[id]];
    const size_t bytes = block.size * sizeof(float);
    if (!tensors.empty()) {
      own.local_weights = tensors[block.tensor] + block.offset;
      device_.Copy(own.weights, own.local_weights, bytes);
    } else if (!job.scripted && !job.relaying) {
      values.resize(block.size);
      DrawFirstWeights(manifest, block, job.seed, values);
      for (float* target : {own.weights, own.local_weights}) {
        if (target != nullptr) device_.Upload(target, values.data(), bytes);
      }
    }
  }
}

int64_t BlockStore::weights_of(int shard) const {
  return std::accumulate(shards_[shard].sizes.begin(), shards_[shard].sizes.end(), int64_t{0});
}

size_t BlockStore::CountValues() const {
  size_t total = 0;
  for (size_t id = 0; id < blocks_.size(); ++id) {
    if (holds(id)) total += GroupOf(id).arrays.size() * Aligned(blocks_[id].size);
  }
  return total;
}

// The memory is one buffer. It holds array after array, each with its blocks in the order of ids.
Status BlockStore::Allocate() {
  WEIR_ASSIGN(memory_, device_.Allocate<float>(CountValues()));
  float* next = memory_.get();
  for (const ArrayMember array : kArrayOrder) {
    for (size_t id = 0; id < blocks_.size(); ++id) {
      if (!holds(id) || std::ranges::count(GroupOf(id).arrays, array) == 0) continue;
      BlockArrays& block = arrays_[index_[id]];
      block.*array = next;
      if (GroupOf(id).in_place) block.residual = block.weights;
      next += Aligned(block.size);
    }
  }
  return OkStatus();
}

StatusOr<CompressStats> BlockStore::Compress(const OptimizerStep& step, DeltaSet& deltas,
                                             const EarlyParts& early, double most_change) {
  deltas.resize(arrays_.size());
  chosen_ = arrays_;
  for (size_t place = 0; place < arrays_.size(); ++place) {
    if (!Waits(place)) continue;
    chosen_[place].rule = kCompressNothing;
    thresholds_[place] = stats_[place].threshold;
  }
  size_t ready = 0;
  size_t reported = 0;
  bool finite = true;
  std::pair<double, size_t> largest;
  const auto finish_until = [&](size_t end) {
    for (; ready < end; ++ready) {
      ClearIfUnchanged(deltas[ready]);
      if (Waits(ready)) stats_[ready].threshold = thresholds_[ready];
      finite = finite && std::isfinite(stats_[ready].residual_squares);
      if (trained_[ready])
        largest = std::max(largest, std::pair(ChangeOf(deltas[ready], stats_[ready]), ready));
    }
  };
  const EarlyParts checked{early.ends, [&](std::span<const Delta> first) {
                             finish_until(first.size());
                             if (!finite || largest.first > most_change) return;
                             reported = first.size();
                             early.on_ready(first);
                           }};
  WEIR_ASSIGN(const StepSums sums, device_.delta_kernels().CompressInParts(
                                       chosen_, step, deltas, stats_, checked, device_.stream()));
  if (!sums.finite()) return CompressStats{.sums = sums};
  finish_until(deltas.size());
  EndTurns(deltas);
  WEIR_ASSIGN(CompressStats stats, Summarize(deltas));
  std::tie(stats.largest_change, stats.largest_block) = largest;
  stats.reported = reported;
  stats.sums = sums;
  return stats;
}

StatusOr<double> BlockStore::LargestWeightNorm() {
  WEIR_ASSIGN(const DeviceArray<double> on_device, device_.Allocate<double>(arrays_.size()));
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (!trained_[i]) continue;
    device_.delta_kernels().AddSquares(arrays_[i].weights, arrays_[i].size, on_device.get() + i,
                                       device_.stream());
  }
  std::vector<double> squares(arrays_.size());
  device_.Download(squares.data(), on_device.get(), squares.size() * sizeof(double));
  WEIR_TRY(device_.Wait());
  return std::sqrt(std::ranges::max(squares));
}

void BlockStore::CompressBlock(size_t place, const OptimizerStep& step, Selector& selector,
                               Delta& delta) {
  if (Waits(place)) return delta.Clear();
  selector.Compress(arrays_[place], step, /*bypass_cache=*/false, delta, stats_[place]);
  if (!std::isfinite(stats_[place].residual_squares)) delta.Clear();
  ClearIfUnchanged(delta);
  if (HadTurn(place, delta)) ShrinkResidual(arrays_[place], kKeptAfterTurn);
}

StatusOr<CompressStats> BlockStore::Summarize(const DeltaSet& deltas) const {
  double weights = 0;
  double sent = 0;
  double thresholds = 0;
  double squares = 0;
  double sparse_squares = 0;
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const auto entries = static_cast<double>(deltas[i].entries.size() + deltas[i].values.size());
    weights += arrays_[i].size;
    sent += entries;
    thresholds += entries * stats_[i].threshold;
    squares += stats_[i].residual_squares;
    sparse_squares += entries * deltas[i].magnitude * deltas[i].magnitude;
  }
  if (!std::isfinite(squares)) return Diverged("the weight changes are not finite", scripted_);
  return CompressStats{.threshold = thresholds / std::max(sent, 1.0),
                       .density = sent / std::max(weights, 1.0),
                       .residual_norm = std::sqrt(squares),
                       .sparse_squares = sparse_squares};
}

void BlockStore::QueueAdditions(const Delta& delta, size_t place,
                                std::initializer_list<ArrayMember> arrays, float sign) {
  const BlockArrays& block = arrays_[place];
  for (const ArrayMember array : arrays) {
    additions_.push_back({block.*array, &delta, sign,
                          array == &BlockArrays::residual ? block.candidate_set : nullptr});
  }
}

void BlockStore::Apply(const DeltaSet& set, BlockRange blocks,
                       std::initializer_list<ArrayMember> arrays, float sign) {
  additions_.clear();
  for (const size_t place : blocks.places) QueueAdditions(set[place], place, arrays, sign);
  device_.delta_kernels().Apply(additions_, device_.stream());
}

void BlockStore::ApplyInOrder(std::span<const Delta> deltas, BlockRange blocks,
                              std::initializer_list<ArrayMember> arrays) {
  additions_.clear();
  for (size_t i = 0; i < deltas.size(); ++i) QueueAdditions(deltas[i], blocks.places[i], arrays, 1);
  device_.delta_kernels().Apply(additions_, device_.stream());
}

Status BlockStore::Rebase(const OptimizerStep& step) {
  std::vector<BlockArrays> blocks = arrays_;
  for (BlockArrays& block : blocks) {
    block.gradient = nullptr;
    block.rule = kCompressNothing;
  }
  std::vector<Delta> deltas(blocks.size());
  std::vector<BlockStats> stats(blocks.size());
  return device_.delta_kernels().Compress(blocks, step, deltas, stats, device_.stream()).status();
}

void BlockStore::IgnoreMovesOfUnthresholded() {
  for (size_t id = 0; id < blocks_.size(); ++id) {
    if (holds(id)) arrays_[index_[id]].exact = !manifest_.tensors[blocks_[id].tensor].thresholded;
  }
}

void BlockStore::ClearOwnState() {
  for (size_t id = 0; id < blocks_.size(); ++id) {
    const std::string zeros(holds(id) ? blocks_[id].size * sizeof(float) : 0, '\0');
    for (const ArrayKind array :
         {ArrayKind::kResidual, ArrayKind::kMomentum, ArrayKind::kSquares}) {
      if (holds(id) && has(array)) Write(id, array, zeros).IgnoreError();
    }
  }
}

void BlockStore::ResetLocalWeights() {
  for (const BlockArrays& block : arrays_)
    device_.Copy(block.local_weights, block.weights, block.size * sizeof(float));
}

bool BlockStore::has(ArrayKind array) const {
  return !arrays_.empty() && arrays_[0].*MemberOf(array) != nullptr;
}

std::string BlockStore::Read(size_t id, ArrayKind array) {
  std::string bytes(blocks_[id].size * sizeof(float), '\0');
  device_.Download(bytes.data(), arrays(id).*MemberOf(array), bytes.size());
  return bytes;
}

Status BlockStore::Write(size_t id, ArrayKind array, std::string_view bytes) {
  if (bytes.size() != blocks_[id].size * sizeof(float)) {
    return Failed("block {} has {} weights, but {} bytes came", id, blocks_[id].size, bytes.size());
  }
  if (array != ArrayKind::kSquares && !AllFinite(bytes))
    return Failed("block {} is not finite", id);
  if (arrays(id).candidate_set != nullptr) arrays(id).candidate_set->Forget();
  device_.Upload(arrays(id).*MemberOf(array), bytes.data(), bytes.size());
  return OkStatus();
}

Status BlockStore::WriteWeights(std::span<const std::vector<float>> tensors) {
  for (size_t id = 0; id < blocks_.size(); ++id) {
    const Block& block = blocks_[id];
    const auto* bytes = reinterpret_cast<const char*>(&tensors[block.tensor][block.offset]);
    WEIR_TRY(Write(id, ArrayKind::kWeights, {bytes, block.size * sizeof(float)}));
  }
  return OkStatus();
}

uint64_t BlockStore::Checksum(size_t id) { return ChecksumOf(Read(id, ArrayKind::kWeights)); }

uint64_t ChecksumOf(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace weir
