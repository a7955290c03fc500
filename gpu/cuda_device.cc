#include "gpu/cuda_device.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "common/base/process.h"
#include "common/base/time.h"

namespace weir {
namespace {

constexpr float kGuess = 0.9F;  // the guess is this fraction of the block's last threshold
constexpr uint32_t kMarkWordsPerTile = kTileSize / 32;

// The upload buffer holds this many of the longest possible messages, up to kBufferBytes. It always
// holds at least one.
constexpr size_t kBufferedMessages = 16;
constexpr size_t kBufferBytes = size_t{64} << 20;

constexpr int kMostDefaultThreads = 8;
// Below this many words, waking the pool's threads takes more time than they save.
constexpr size_t kLeastThreadedWords = size_t{1} << 17;
// The selection has one thread block for each block, so a launch needs this many blocks for each
// multiprocessor to fill the GPU.
constexpr size_t kBlocksPerMultiprocessor = 2;

// Rounds a count of 32-bit words up, so that the data after them is aligned for 16-byte accesses.
size_t WholeQuads(size_t words) { return (words + 3) / 4 * 4; }

// Returns the most 32-bit words that the block's delta can have under its rule.
size_t MostWords(const BlockArrays& block) {
  if (block.rule.threshold == HUGE_VALF) return 0;
  return WholeQuads(block.rule.select == Select::kLargest ? block.rule.count : block.size);
}

size_t SparseWords(const BlockArrays& block) { return block.rule.sparse() ? MostWords(block) : 0; }

size_t ListedWords(const BlockArrays& block) {
  return block.rule.sparse() ? ListedOf(block.size) : 0;
}

size_t WordsOf(const Delta& delta) { return delta.values.size() + delta.entries.size(); }

// The number of elements that some blocks need in each scratch array.
struct ScratchSizes {
  size_t tiles = 0;
  size_t words = 0;
  size_t sparse_words = 0;
  size_t listed = 0;
  size_t upload_bytes = 0;
};

ScratchSizes SizesFor(std::span<const BlockArrays> blocks) {
  ScratchSizes sizes;
  for (const BlockArrays& block : blocks) {
    sizes.tiles += TilesOf(block.size);
    sizes.words += MostWords(block);
    sizes.sparse_words += SparseWords(block);
    sizes.listed += ListedWords(block);
  }
  const size_t message = sizes.words * sizeof(uint32_t) +
                         blocks.size() * (sizeof(CompressTask) + 2 * sizeof(ApplyTask)) + 64;
  sizes.upload_bytes = std::max(message, std::min(kBufferedMessages * message, kBufferBytes));
  return sizes;
}

float GuessFor(const Rule& rule, const BlockStats& last) {
  if (rule.select == Select::kFixed) return std::max(rule.threshold, kLeastSent);
  return last.threshold > 0 ? std::max(kGuess * last.threshold, kLeastSent) : HUGE_VALF;
}

// Copies a finished task's output from pinned memory into `delta`.
void Collect(const CompressTask& task, Delta& delta) {
  delta.Clear();
  if (task.block.rule.sparse()) {
    delta.entries.assign(task.out, task.out + task.result->count);
    delta.magnitude = task.result->magnitude;
    return;
  }
  delta.bf16 = task.block.rule.select == Select::kBf16;
  delta.values.resize(task.block.size);
  std::memcpy(delta.values.data(), task.out, task.block.size * sizeof(float));
}

}  // namespace

CudaDevice::CudaDevice(std::string name, int multiprocessors, int threads)
    : name_(std::move(name)),
      multiprocessors_(multiprocessors),
      pool_(threads > 0 ? threads : std::min(UsableCores(), kMostDefaultThreads)) {
  Grow(partial_sums_, kMaxPartialSums);
  Grow(sums_, 2);
}

void CudaDevice::Check(cudaError_t error) {
  if (error != cudaSuccess) Fail(Failed("{} failed: {}", name_, cudaGetErrorString(error)));
}

StatusOr<std::shared_ptr<void>> CudaDevice::AllocateBytes(size_t bytes) {
  WEIR_ASSIGN(std::shared_ptr<void> memory, AllocateAt(Place::kDevice, bytes));
  Check(cudaMemsetAsync(memory.get(), 0, bytes, own_stream()));
  // Wait for the zeros, because work on other streams is not ordered after this stream's.
  WEIR_TRY(Wait());
  return memory;
}

template <typename T>
void CudaDevice::Grow(Scratch<T>& scratch, size_t count) {
  if (!ok() || count <= scratch.count) return;
  Check(cudaDeviceSynchronize());  // earlier kernels may still use the old memory
  scratch = {scratch.place};
  const StatusOr<std::shared_ptr<void>> memory = AllocateAt(scratch.place, count * sizeof(T));
  Fail(memory.status());
  if (memory.ok()) scratch = {scratch.place, std::static_pointer_cast<T>(*memory), count};
}

void CudaDevice::CopyAndWait(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  Check(cudaMemcpyAsync(to, from, bytes, kind, own_stream()));
  Check(cudaStreamSynchronize(own_stream()));
}

void CudaDevice::Upload(void* device, const void* host, size_t bytes) {
  CopyAndWait(device, host, bytes, cudaMemcpyHostToDevice);
}

void CudaDevice::Download(void* host, const void* device, size_t bytes) {
  StartSquares();
  CopyAndWait(host, device, bytes, cudaMemcpyDeviceToHost);
}

void CudaDevice::StartUpload(void* device, const void* host, size_t bytes) {
  upload_stream_.Copy(device, host, bytes, own_stream());
}

void CudaDevice::StartDownload(void* host, const void* device, size_t bytes) {
  Check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, own_stream()));
}

void CudaDevice::Copy(void* to, const void* from, size_t bytes) {
  Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, own_stream()));
}

Status CudaDevice::Wait() {
  StartSquares();
  return WaitFor(own_stream());
}

Status CudaDevice::WaitFor(cudaStream_t stream) {
  Check(cudaGetLastError());
  Check(cudaStreamSynchronize(stream));
  upload_stream_.FreePartsOf(stream);
  return failure_;
}

void CudaDevice::ForEachCopy(size_t count, size_t words, ThreadPool::Task task) {
  if (words >= kLeastThreadedWords) return pool_.ForEach(count, task);
  for (size_t i = 0; i < count; ++i) task(i, 0);
}

Status CudaDevice::Reserve(std::span<const BlockArrays> blocks) {
  const ScratchSizes sizes = SizesFor(blocks);
  Grow(marks_, sizes.tiles * kMarkWordsPerTile);
  Grow(selected_, sizes.sparse_words);
  Grow(listed_, sizes.listed);
  Grow(tile_squares_, sizes.tiles);
  Grow(compressed_, sizes.words);
  Grow(results_, blocks.size());
  if (ok()) Fail(upload_stream_.Reserve(sizes.upload_bytes));
  return failure_;
}

size_t CudaDevice::ScratchBytes(std::span<const BlockArrays> blocks) const {
  const ScratchSizes sizes = SizesFor(blocks);
  return (sizes.tiles * kMarkWordsPerTile + sizes.sparse_words + sizes.listed) * sizeof(uint32_t) +
         sizes.tiles * sizeof(double) + sizes.upload_bytes;
}

void CudaDevice::PrepareTasks(std::span<const BlockArrays> blocks,
                              std::span<const BlockStats> stats) {
  tasks_.clear();
  CompressTask next{.marks = marks_.memory.get(),
                    .selected = selected_.memory.get(),
                    .listed = listed_.memory.get(),
                    .tile_squares = tile_squares_.memory.get(),
                    .out = compressed_.memory.get(),
                    .result = results_.memory.get()};
  for (size_t i = 0; i < blocks.size(); ++i) {
    next.block = blocks[i];
    next.guess = GuessFor(blocks[i].rule, stats[i]);
    tasks_.push_back(next);
    const uint32_t tiles = TilesOf(blocks[i].size);
    next.marks += size_t{tiles} * kMarkWordsPerTile;
    next.selected += SparseWords(blocks[i]);
    next.listed += ListedWords(blocks[i]);
    next.tile_squares += tiles;
    next.out += MostWords(blocks[i]);
    ++next.result;
  }
}

// Each launch covers as few of the parts as fill the GPU. All are queued at once, so the GPU works
// on the later ones while the host codes and sends the earlier ones.
StatusOr<std::vector<size_t>> CudaDevice::StartLaunches(const OptimizerStep& step,
                                                        std::span<const size_t> ends,
                                                        cudaStream_t stream) {
  const size_t bytes = tasks_.size() * sizeof(CompressTask);
  WEIR_ASSIGN(const UploadStream::Part table, upload_stream_.Take(bytes, stream));
  std::memcpy(table.host, tasks_.data(), bytes);
  upload_stream_.Copy(table.device, table.host, bytes, stream);

  Check(cudaEventRecord(compress_began_.get(), stream));
  std::vector<size_t> launched;
  for (size_t begin = 0; begin < tasks_.size(); begin = launched.back()) {
    const auto found =
        std::ranges::lower_bound(ends, begin + kBlocksPerMultiprocessor * multiprocessors_);
    const size_t end = found != ends.end() ? *found : tasks_.size();
    uint32_t most_tiles = 0;
    for (size_t i = begin; i < end; ++i)
      most_tiles = std::max(most_tiles, TilesOf(tasks_[i].block.size));
    // The host reads the first launch's sums while the later launches write theirs.
    LaunchCompress(reinterpret_cast<const CompressTask*>(table.device) + begin,
                   static_cast<uint32_t>(end - begin), most_tiles, step,
                   sums_.memory.get() + (begin == 0 ? 0 : 1), stream);
    if (launch_ended_.size() == launched.size())
      launch_ended_.push_back(MakeEvent(cudaEventDefault));
    Check(cudaEventRecord(launch_ended_[launched.size()].get(), stream));
    launched.push_back(end);
  }
  if (step.guard.gradient_squares != nullptr)
    Check(cudaMemsetAsync(step.guard.gradient_squares, 0, sizeof(double), stream));
  return launched;
}

void CudaDevice::CollectBlocks(size_t begin, size_t end, std::span<Delta> deltas,
                               std::span<BlockStats> stats) {
  size_t words = 0;
  for (size_t i = begin; i < end; ++i) words += MostWords(tasks_[i].block);
  ForEachCopy(end - begin, words, [&](size_t offset, size_t /*thread*/) {
    const size_t i = begin + offset;
    Collect(tasks_[i], deltas[i]);
    stats[i] = tasks_[i].result->stats;
    const std::vector<float>& dense = deltas[i].values;
    stats[i].dense_squares = std::transform_reduce(dense.begin(), dense.end(), 0.0, std::plus(),
                                                   [](double value) { return value * value; });
  });
}

StatusOr<StepSums> CudaDevice::CompressInParts(std::span<const BlockArrays> blocks,
                                               const OptimizerStep& step, std::span<Delta> deltas,
                                               std::span<BlockStats> stats, const EarlyParts& early,
                                               Stream stream) {
  if (blocks.empty()) return StepSums();
  WEIR_TRY(Reserve(blocks));
  StartSquares();
  PrepareTasks(blocks, stats);
  auto* cuda_stream = static_cast<cudaStream_t>(stream);
  Stopwatch watch;
  WEIR_ASSIGN(const std::vector<size_t> launches, StartLaunches(step, early.ends, cuda_stream));

  StepSums sums;
  size_t collected = 0;
  auto part = early.ends.begin();
  for (size_t launch = 0; launch < launches.size(); ++launch) {
    const bool last = launch + 1 == launches.size();
    if (!last) {
      Check(cudaGetLastError());
      Check(cudaEventSynchronize(launch_ended_[launch].get()));
    }
    WEIR_TRY(last || !ok() ? WaitFor(cuda_stream) : OkStatus());
    if (launch == 0) {
      sums = *sums_.memory;
      float own_ms = 0;
      Check(cudaEventElapsedTime(&own_ms, compress_began_.get(), launch_ended_[0].get()));
      sums.queued_seconds = std::max(watch.Lap() - 1e-3 * own_ms, 0.0);
    }
    for (; sums.finite() && part != early.ends.end() && *part <= launches[launch]; ++part) {
      CollectBlocks(std::exchange(collected, *part), *part, deltas, stats);
      early.on_ready(deltas.first(*part));
    }
  }
  if (sums.finite()) CollectBlocks(collected, blocks.size(), deltas, stats);
  return sums;
}

// A single upload carries the words of all deltas, followed by the table of tasks.
void CudaDevice::Apply(std::span<const Addition> additions, Stream stream) {
  std::vector<ApplyTask> tasks;
  std::vector<std::pair<const Delta*, size_t>> uploads;  // each with the index of its first word
  size_t words = 0;
  uint32_t longest = 0;
  for (const auto& [target, delta, sign, unused] : additions) {
    const auto count = static_cast<uint32_t>(WordsOf(*delta));
    if (count == 0) continue;
    if (uploads.empty() || uploads.back().first != delta)
      uploads.emplace_back(delta, std::exchange(words, words + WholeQuads(count)));
    const bool dense = !delta->values.empty();
    tasks.push_back(
        {target, uploads.back().second, count, dense, dense ? sign : sign * delta->magnitude});
    longest = std::max(longest, count);
  }
  if (tasks.empty() || !ok()) return;
  auto* cuda_stream = static_cast<cudaStream_t>(stream);
  const size_t table_at = words * sizeof(uint32_t);
  const size_t table_bytes = tasks.size() * sizeof(ApplyTask);
  const StatusOr<UploadStream::Part> part =
      upload_stream_.Take(table_at + table_bytes, cuda_stream);
  if (!part.ok()) return Fail(part.status());

  ForEachCopy(uploads.size(), words, [&](size_t i, size_t /*thread*/) {
    const Delta& delta = *uploads[i].first;
    std::memcpy(
        part->host + uploads[i].second * sizeof(uint32_t),
        delta.values.empty() ? static_cast<const void*>(delta.entries.data()) : delta.values.data(),
        WordsOf(delta) * sizeof(uint32_t));
  });
  std::memcpy(part->host + table_at, tasks.data(), table_bytes);
  upload_stream_.Copy(part->device, part->host, table_at + table_bytes, cuda_stream);
  LaunchApply(reinterpret_cast<const ApplyTask*>(part->device + table_at),
              static_cast<uint32_t>(tasks.size()), reinterpret_cast<const uint32_t*>(part->device),
              longest, cuda_stream);
}

void CudaDevice::ShrinkResiduals(std::span<const BlockArrays> blocks, float kept, Stream stream) {
  if (blocks.empty() || !ok()) return;
  auto* cuda_stream = static_cast<cudaStream_t>(stream);
  const StatusOr<UploadStream::Part> table = upload_stream_.Take(blocks.size_bytes(), cuda_stream);
  if (!table.ok()) return Fail(table.status());
  std::memcpy(table->host, blocks.data(), blocks.size_bytes());
  upload_stream_.Copy(table->device, table->host, blocks.size_bytes(), cuda_stream);
  LaunchShrink(reinterpret_cast<const BlockArrays*>(table->device),
               static_cast<uint32_t>(blocks.size()),
               TilesOf(std::ranges::max(blocks, {}, &BlockArrays::size).size), kept, cuda_stream);
}

void CudaDevice::AddSquares(const float* values, size_t count, double* total, Stream stream) {
  if (total != squares_total_ || stream != squares_stream_) StartSquares();
  squares_.push_back({values, static_cast<int64_t>(count)});
  squares_total_ = total;
  squares_stream_ = static_cast<cudaStream_t>(stream);
}

void CudaDevice::StartSquares() {
  if (squares_.empty()) return;
  const size_t bytes = squares_.size() * sizeof(SquaresTask);
  const StatusOr<UploadStream::Part> table = upload_stream_.Take(bytes, squares_stream_);
  Fail(table.status());
  if (ok()) {
    std::memcpy(table->host, squares_.data(), bytes);
    upload_stream_.Copy(table->device, table->host, bytes, squares_stream_);
    LaunchAddSquares(reinterpret_cast<const SquaresTask*>(table->device),
                     static_cast<uint32_t>(squares_.size()),
                     std::ranges::max(squares_, {}, &SquaresTask::count).count,
                     partial_sums_.memory.get(), squares_total_, squares_stream_);
  }
  squares_.clear();
}

}  // namespace weir
