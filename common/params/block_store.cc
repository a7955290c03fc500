#include "common/params/block_store.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "common/job/divergence.h"
#include "common/params/codec/codec.h"

namespace weir {
namespace {

// Where more than one entry in this many is sent, reading them all in order is faster than a watch.
constexpr uint32_t kCandidateSetRarity = 128;

// An all-reduce holds nothing back. Its residual is the weights themselves, so that the optimizer
// changes those, and no rule releases any of it.
bool InPlace(const Job& job) { return job.cluster.exchange == ExchangeType::kAllReduce; }
constexpr Rule kCompressNothing{.select = Select::kFixed, .threshold = HUGE_VALF};

std::vector<BlockStore::Array> ArraysNeeded(const Job& job, bool worker) {
  const OptimizerSpec& optimizer = job.training.optimizer;
  const bool optimizes = InPlace(job) || worker == (optimizer.placement == Placement::kWorker);
  std::vector<BlockStore::Array> arrays = {&BlockArrays::weights};
  if (!InPlace(job)) arrays.push_back(&BlockArrays::residual);
  if (job.scripted) return arrays;
  if (worker || optimizes) arrays.push_back(&BlockArrays::gradient);
  if (optimizes && optimizer.keeps_momentum()) arrays.push_back(&BlockArrays::momentum);
  if (optimizes && optimizer.keeps_squares()) arrays.push_back(&BlockArrays::squares);
  if (optimizes && worker && !InPlace(job)) arrays.push_back(&BlockArrays::local_weights);
  return arrays;
}

BlockStore::Array Member(ArrayKind array) {
  constexpr std::array kMembers = {&BlockArrays::weights, &BlockArrays::residual,
                                   &BlockArrays::momentum, &BlockArrays::squares,
                                   &BlockArrays::local_weights};
  return kMembers.at(static_cast<size_t>(array));
}

size_t Aligned(size_t size) {
  return (size + kBlockAlignment - 1) / kBlockAlignment * kBlockAlignment;
}

}  // namespace

StatusOr<std::unique_ptr<BlockStore>> BlockStore::Create(const Job& job, const Manifest& manifest,
                                                         int shard, Device& device,
                                                         std::span<float* const> tensors) {
  const bool worker = shard == kAllShards;
  std::unique_ptr<BlockStore> store(new BlockStore(device));
  const std::vector<Block>& blocks = store->blocks_ = CutIntoBlocks(manifest, job.cluster.shards);
  store->manifest_.tensors = manifest.tensors;
  store->compression_ = job.compression;
  store->direction_ = worker ? Direction::kPush : Direction::kUpdate;
  store->scripted_ = job.scripted;
  store->place_.assign(blocks.size(), kAbsent);
  store->groups_.resize(job.cluster.shards);
  for (int owner = 0; owner < job.cluster.shards; ++owner) {
    if (!worker && owner != shard) continue;
    Group& group = store->groups_[owner];
    group.ids = BlocksOfShard(blocks, owner);
    group.first = store->arrays_.size();
    for (const size_t id : group.ids) {
      group.sizes.push_back(blocks[id].size);
      store->place_[id] = store->arrays_.size();
      store->arrays_.push_back(
          {.size = blocks[id].size, .exact = manifest.tensors[blocks[id].tensor].exact});
    }
  }
  store->deltas_.resize(store->arrays_.size());
  store->stats_.resize(store->arrays_.size());
  store->candidate_sets_.resize(store->arrays_.size());
  WEIR_TRY(store->Allocate(ArraysNeeded(job, worker)));
  // Room for the longest messages that the job may come to.
  store->SetRules(job.compression.automatic ? kLeastAutoRatio : job.compression.ratio);
  for (BlockArrays& block : store->arrays_) {
    if (InPlace(job)) block.residual = block.weights, block.rule = kCompressNothing;
  }
  WEIR_TRY(device.delta_kernels().Reserve(store->arrays_));
  if (job.compression.automatic) store->SetRules(job.compression.ratio);
  store->SetFirstWeights(job, manifest, tensors);
  WEIR_TRY(device.Wait());
  return store;
}

void BlockStore::SetRules(double ratio) {
  compression_.ratio = ratio;
  const std::vector<Rule> rules = PlanRules(manifest_, blocks_, compression_, direction_);
  for (size_t id = 0; id < blocks_.size(); ++id) {
    if (!holds(id)) continue;
    BlockArrays& block = arrays_[place_[id]];
    block.rule = rules[id];
    const bool tracked = direction_ == Direction::kUpdate && block.gradient == nullptr &&
                         block.rule.select == Select::kLargest &&
                         block.rule.count < block.size / kCandidateSetRarity;
    CandidateSet& candidate_set = candidate_sets_[place_[id]];
    candidate_set.Forget();
    block.candidate_set = tracked ? &candidate_set : nullptr;
  }
}

Status BlockStore::SetRatio(double ratio) {
  if (!(ratio >= 1 && ratio <= 1e6)) return Failed("a compression ratio of {}", ratio);
  if (ratio != compression_.ratio) SetRules(ratio);
  return OkStatus();
}

void BlockStore::SetFirstWeights(const Job& job, const Manifest& manifest,
                                 std::span<float* const> tensors) {
  std::vector<float> values;
  for (size_t id = 0; id < blocks_.size(); ++id) {
    if (!holds(id)) continue;
    const Block& block = blocks_[id];
    BlockArrays& own = arrays_[place_[id]];
    const size_t bytes = block.size * sizeof(float);
    if (!tensors.empty()) {
      own.local_weights = tensors[block.tensor] + block.offset;
      device_.Copy(own.weights, own.local_weights, bytes);
    } else if (!job.scripted) {
      values.resize(block.size);
      DrawFirstWeights(manifest, block, job.seed, values);
      for (float* target : {own.weights, own.local_weights}) {
        if (target != nullptr) device_.Upload(target, values.data(), bytes);
      }
    }
  }
}

int BlockStore::BytesPerWeight(const Job& job, bool worker) {
  return static_cast<int>(ArraysNeeded(job, worker).size() * sizeof(float));
}

std::vector<ArrayKind> BlockStore::SavedArrays(const Job& job, bool worker) {
  const std::vector<Array> needed = ArraysNeeded(job, worker);
  std::vector<ArrayKind> saved = {ArrayKind::kWeights, ArrayKind::kResidual, ArrayKind::kMomentum,
                                  ArrayKind::kSquares, ArrayKind::kLocalWeights};
  std::erase_if(saved, [&](ArrayKind array) {
    return (worker && array == ArrayKind::kWeights) ||
           std::ranges::count(needed, Member(array)) == 0;
  });
  return saved;
}

int64_t BlockStore::weights_of(int shard) const {
  return std::accumulate(groups_[shard].sizes.begin(), groups_[shard].sizes.end(), int64_t{0});
}

// One flat buffer: array after array, each with the blocks in the order of their ids.
Status BlockStore::Allocate(std::span<const Array> arrays) {
  size_t total = 0;
  for (const BlockArrays& block : arrays_) total += Aligned(block.size);
  WEIR_ASSIGN(memory_, device_.Allocate<float>(arrays.size() * total));
  float* next = memory_.get();
  for (const Array array : arrays) {
    for (const size_t place : place_) {
      if (place == kAbsent) continue;
      arrays_[place].*array = next;
      next += Aligned(arrays_[place].size);
    }
  }
  return OkStatus();
}

StatusOr<CompressStats> BlockStore::Compress(const OptimizerStep& step) {
  WEIR_ASSIGN(const StepSums sums,
              device_.delta_kernels().Compress(arrays_, step, deltas_, stats_, device_.stream()));
  if (!sums.finite()) return CompressStats{.sums = sums};
  double weights = 0;
  double sent = 0;
  double thresholds = 0;
  double squares = 0;
  double sparse_squares = 0;
  for (size_t i = 0; i < arrays_.size(); ++i) {
    // A block that has not changed costs no traffic, whatever its rule.
    if (deltas_[i].entries.empty() &&
        std::ranges::all_of(deltas_[i].values, [](float value) { return value == 0; }))
      deltas_[i].Clear();
    const auto entries = static_cast<double>(deltas_[i].entries.size() + deltas_[i].values.size());
    weights += arrays_[i].size;
    sent += entries;
    thresholds += entries * stats_[i].threshold;
    squares += stats_[i].residual_squares;
    sparse_squares += entries * deltas_[i].magnitude * deltas_[i].magnitude;
  }
  if (!std::isfinite(squares)) return Diverged("the weight changes are not finite", scripted_);
  return CompressStats{.threshold = thresholds / std::max(sent, 1.0),
                       .density = sent / std::max(weights, 1.0),
                       .residual_norm = std::sqrt(squares),
                       .sparse_squares = sparse_squares,
                       .sums = sums};
}

Status BlockStore::Decode(int shard, std::string_view payload) {
  const Group& group = groups_[shard];
  return DecodeDeltas(payload, group.sizes,
                      std::span(deltas_).subspan(group.first, group.ids.size()));
}

std::string BlockStore::Encode(int shard) const {
  const Group& group = groups_[shard];
  size_t expected = 0;  // two bytes an entry is enough below ratio 50,000
  for (size_t i = 0; i < group.ids.size(); ++i) {
    const Delta& delta = deltas_[group.first + i];
    expected += 16 + 2 * delta.entries.size() + (delta.bf16 ? 2 : 4) * delta.values.size();
  }
  std::string payload;
  payload.reserve(expected);
  for (size_t i = 0; i < group.ids.size(); ++i) {
    AppendDelta(deltas_[group.first + i], group.sizes[i], payload);
  }
  return payload;
}

void BlockStore::Apply(int shard, Array array, float sign) {
  const Group& group = groups_[shard];
  additions_.clear();
  for (size_t i = group.first; i < group.first + group.ids.size(); ++i) {
    additions_.push_back({arrays_[i].*array, &deltas_[i], sign,
                          array == &BlockArrays::residual ? arrays_[i].candidate_set : nullptr});
  }
  device_.delta_kernels().Apply(additions_, device_.stream());
}

Status BlockStore::Rebase(const OptimizerStep& step) {
  std::vector<BlockArrays> blocks = arrays_;
  for (BlockArrays& block : blocks) {
    block.gradient = nullptr;
    block.rule = kCompressNothing;
  }
  std::vector<BlockStats> stats(blocks.size());
  return device_.delta_kernels().Compress(blocks, step, deltas_, stats, device_.stream()).status();
}

void BlockStore::ShowWeights() {
  for (const BlockArrays& block : arrays_)
    device_.Copy(block.local_weights, block.weights, block.size * sizeof(float));
}

bool BlockStore::has(ArrayKind array) const {
  return !arrays_.empty() && arrays_[0].*Member(array) != nullptr;
}

std::string BlockStore::Read(size_t id, ArrayKind array) {
  std::string bytes(blocks_[id].size * sizeof(float), '\0');
  device_.Download(bytes.data(), arrays(id).*Member(array), bytes.size());
  return bytes;
}

Status BlockStore::Write(size_t id, ArrayKind array, std::string_view bytes) {
  if (bytes.size() != blocks_[id].size * sizeof(float)) {
    return Failed("block {} has {} weights, but {} bytes came", id, blocks_[id].size, bytes.size());
  }
  if (array != ArrayKind::kSquares && !AllFinite(bytes))
    return Failed("block {} is not finite", id);
  if (arrays(id).candidate_set != nullptr) arrays(id).candidate_set->Forget();
  device_.Upload(arrays(id).*Member(array), bytes.data(), bytes.size());
  return OkStatus();
}

uint64_t BlockStore::Checksum(size_t id) { return ChecksumOf(Read(id, ArrayKind::kWeights)); }

uint64_t ChecksumOf(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace weir
