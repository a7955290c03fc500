#include "gpu/cuda_device.h"

#include <algorithm>
#include <cstring>

#include "common/base/time.h"

namespace weir {
namespace {

constexpr float kGuess = 0.9F;  // the guess is this fraction of the block's last threshold
constexpr uint32_t kMarkWordsPerTile = kTileSize / 32;

// The upload buffer holds this many of the longest possible messages, up to kBufferBytes. It always
// holds at least one.
constexpr size_t kBufferedMessages = 16;
constexpr size_t kBufferBytes = size_t{64} << 20;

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

CudaDevice::CudaDevice(std::string name) : name_(std::move(name)) {
  Grow(partial_sums_, kMaxPartialSums);
  Grow(sums_, 1);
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

Status CudaDevice::Reserve(std::span<const BlockArrays> blocks) {
  size_t tiles = 0;
  size_t words = 0;
  size_t sparse_words = 0;
  size_t listed = 0;
  for (const BlockArrays& block : blocks) {
    tiles += TilesOf(block.size);
    words += MostWords(block);
    sparse_words += SparseWords(block);
    listed += ListedWords(block);
  }
  Grow(marks_, tiles * kMarkWordsPerTile);
  Grow(selected_, sparse_words);
  Grow(listed_, listed);
  Grow(tile_squares_, tiles);
  Grow(compressed_, words);
  Grow(results_, blocks.size());
  const size_t message =
      words * sizeof(uint32_t) + blocks.size() * (sizeof(CompressTask) + sizeof(ApplyTask)) + 64;
  if (ok())
    Fail(upload_stream_.Reserve(
        std::max(message, std::min(kBufferedMessages * message, kBufferBytes))));
  return failure_;
}

StatusOr<StepSums> CudaDevice::Compress(std::span<const BlockArrays> blocks,
                                        const OptimizerStep& step, std::span<Delta> deltas,
                                        std::span<BlockStats> stats, Stream stream) {
  if (blocks.empty()) return StepSums();
  WEIR_TRY(Reserve(blocks));
  StartSquares();
  tasks_.clear();
  CompressTask next{.marks = marks_.memory.get(),
                    .selected = selected_.memory.get(),
                    .listed = listed_.memory.get(),
                    .tile_squares = tile_squares_.memory.get(),
                    .out = compressed_.memory.get(),
                    .result = results_.memory.get()};
  uint32_t most_tiles = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    next.block = blocks[i];
    next.guess = GuessFor(blocks[i].rule, stats[i]);
    tasks_.push_back(next);
    const uint32_t tiles = TilesOf(blocks[i].size);
    most_tiles = std::max(most_tiles, tiles);
    next.marks += size_t{tiles} * kMarkWordsPerTile;
    next.selected += SparseWords(blocks[i]);
    next.listed += ListedWords(blocks[i]);
    next.tile_squares += tiles;
    next.out += MostWords(blocks[i]);
    ++next.result;
  }
  auto* cuda_stream = static_cast<cudaStream_t>(stream);
  const size_t bytes = tasks_.size() * sizeof(CompressTask);
  WEIR_ASSIGN(const UploadStream::Part table, upload_stream_.Take(bytes, cuda_stream));
  std::memcpy(table.host, tasks_.data(), bytes);
  upload_stream_.Copy(table.device, table.host, bytes, cuda_stream);

  Stopwatch watch;
  Check(cudaEventRecord(compress_began_.get(), cuda_stream));
  LaunchCompress(reinterpret_cast<const CompressTask*>(table.device),
                 static_cast<uint32_t>(blocks.size()), most_tiles, step, sums_.memory.get(),
                 cuda_stream);
  if (step.guard.gradient_squares != nullptr)
    Check(cudaMemsetAsync(step.guard.gradient_squares, 0, sizeof(double), cuda_stream));
  Check(cudaEventRecord(compress_ended_.get(), cuda_stream));
  WEIR_TRY(WaitFor(cuda_stream));

  StepSums sums = *sums_.memory;
  float own_ms = 0;
  Check(cudaEventElapsedTime(&own_ms, compress_began_.get(), compress_ended_.get()));
  sums.queued_seconds = std::max(watch.Lap() - 1e-3 * own_ms, 0.0);
  for (size_t i = 0; i < blocks.size() && sums.finite(); ++i) {
    Collect(tasks_[i], deltas[i]);
    stats[i] = tasks_[i].result->stats;
  }
  return sums;
}

// A single upload carries the words of all deltas, followed by the table of tasks.
void CudaDevice::Apply(std::span<const Addition> additions, Stream stream) {
  size_t words = 0;
  for (const Addition& addition : additions) words += WholeQuads(WordsOf(*addition.delta));
  if (words == 0 || !ok()) return;
  auto* cuda_stream = static_cast<cudaStream_t>(stream);
  const size_t table_at = words * sizeof(uint32_t);
  const StatusOr<UploadStream::Part> part =
      upload_stream_.Take(table_at + additions.size() * sizeof(ApplyTask), cuda_stream);
  if (!part.ok()) return Fail(part.status());

  size_t first = 0;
  uint32_t tasks = 0;
  uint32_t longest = 0;
  for (const auto& [target, delta, sign, unused] : additions) {
    const auto count = static_cast<uint32_t>(WordsOf(*delta));
    if (count == 0) continue;
    const bool dense = !delta->values.empty();
    const ApplyTask task{target, first, count, dense, dense ? sign : sign * delta->magnitude};
    std::memcpy(part->host + table_at + tasks++ * sizeof(task), &task, sizeof(task));
    std::memcpy(part->host + first * sizeof(uint32_t),
                dense ? static_cast<const void*>(delta->values.data()) : delta->entries.data(),
                count * sizeof(uint32_t));
    first += WholeQuads(count);
    longest = std::max(longest, count);
  }
  upload_stream_.Copy(part->device, part->host, table_at + tasks * sizeof(ApplyTask), cuda_stream);
  LaunchApply(reinterpret_cast<const ApplyTask*>(part->device + table_at), tasks,
              reinterpret_cast<const uint32_t*>(part->device), longest, cuda_stream);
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
