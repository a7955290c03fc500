#include "gpu/cuda_device.h"

#include <algorithm>
#include <cstring>

#include "common/base/text.h"

namespace weir {
namespace {

// Lower than the CPU's guess, because a miss costs a GPU a slow scan of the whole block.
constexpr float kGuess = 0.8F;
constexpr uint32_t kMarkWordsPerTile = kTileSize / 32;

StatusOr<std::shared_ptr<void>> AllocateAt(CudaDevice::Place place, size_t bytes) {
  const bool host = place == CudaDevice::Place::kMappedHost;
  void* memory = nullptr;
  bytes = std::max<size_t>(bytes, 1);
  // With unified addressing, kernels reach mapped memory by the host's pointer.
  const cudaError_t error =
      host ? cudaHostAlloc(&memory, bytes, cudaHostAllocMapped) : cudaMalloc(&memory, bytes);
  if (error == cudaSuccess) return std::shared_ptr<void>(memory, host ? cudaFreeHost : cudaFree);
  cudaGetLastError();  // reported here, so the next Wait must not see it
  return Failed("cannot allocate {} of {} memory: {}", HumanBytes(static_cast<double>(bytes)),
                host ? "pinned" : "GPU", cudaGetErrorString(error));
}

// Keeps what follows aligned for 16-byte accesses.
size_t WholeQuads(size_t words) { return (words + 3) / 4 * 4; }

size_t MostWords(const BlockArrays& block) {
  return WholeQuads(block.rule.select == Select::kLargest ? block.rule.count : block.size);
}

void Collect(const ReleaseTask& task, Delta& delta) {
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

void CudaDevice::Check(cudaError_t error) {
  if (error != cudaSuccess) Fail(Failed("{} failed: {}", name_, cudaGetErrorString(error)));
}

StatusOr<std::shared_ptr<void>> CudaDevice::AllocateBytes(size_t bytes) {
  WEIR_ASSIGN(std::shared_ptr<void> memory, AllocateAt(Place::kDevice, bytes));
  Check(cudaMemset(memory.get(), 0, bytes));
  return memory;
}

void* CudaDevice::ReserveBytes(Scratch& scratch, size_t bytes) {
  if (ok() && bytes > scratch.bytes) {
    Check(cudaDeviceSynchronize());  // earlier kernels may still use the old memory
    scratch.memory.reset();
    scratch.bytes = bytes + bytes / 8;
    StatusOr<std::shared_ptr<void>> memory = AllocateAt(scratch.place, scratch.bytes);
    Fail(memory.status());
    if (memory.ok()) scratch.memory = *std::move(memory);
  }
  return ok() ? scratch.memory.get() : nullptr;
}

// A copy from pageable memory has read its source when it returns.
template <typename T>
const T* CudaDevice::Stage(Scratch& scratch, const std::vector<T>& values, cudaStream_t stream) {
  T* staged = Reserve<T>(scratch, values.size());
  if (ok())
    Check(cudaMemcpyAsync(staged, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice,
                          stream));
  return staged;
}

void CudaDevice::Upload(void* device, const void* host, size_t bytes) {
  Check(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice));
}

void CudaDevice::Download(void* host, const void* device, size_t bytes) {
  Check(cudaMemcpy(host, device, bytes, cudaMemcpyDeviceToHost));
}

Status CudaDevice::Wait() {
  Check(cudaGetLastError());
  Check(cudaStreamSynchronize(nullptr));
  return failure_;
}

void CudaDevice::Release(std::span<const BlockArrays> blocks, const OptimizerStep& step,
                         std::span<Delta> deltas, std::span<BlockStats> stats, Stream stream) {
  size_t tiles = 0;
  size_t words = 0;
  uint32_t most_tiles = 0;
  for (const BlockArrays& block : blocks) {
    tiles += TilesOf(block.size);
    words += MostWords(block);
    most_tiles = std::max(most_tiles, TilesOf(block.size));
  }
  auto* marks = Reserve<uint32_t>(marks_, tiles * kMarkWordsPerTile);
  auto* sums = Reserve<double>(sums_, tiles);
  auto* out = Reserve<uint32_t>(released_, words);
  auto* results = Reserve<ReleaseResult>(results_, blocks.size());
  if (blocks.empty() || !ok()) return;

  release_tasks_.clear();
  for (size_t i = 0; i < blocks.size(); ++i) {
    const Rule& rule = blocks[i].rule;
    const float guess =
        rule.select == Select::kFixed ? rule.threshold : kGuess * stats[i].threshold;
    release_tasks_.push_back(
        {blocks[i], std::max(guess, kLeastSent), marks, sums, out, results + i});
    marks += size_t{TilesOf(blocks[i].size)} * kMarkWordsPerTile;
    sums += TilesOf(blocks[i].size);
    out += MostWords(blocks[i]);
  }
  auto* cuda_stream = static_cast<cudaStream_t>(stream);
  const ReleaseTask* tasks = Stage(tasks_, release_tasks_, cuda_stream);
  if (!ok()) return;
  LaunchRelease(tasks, static_cast<uint32_t>(blocks.size()), most_tiles, step, cuda_stream);
  Check(cudaGetLastError());
  Check(cudaStreamSynchronize(cuda_stream));
  for (size_t i = 0; i < blocks.size() && ok(); ++i) {
    Collect(release_tasks_[i], deltas[i]);
    stats[i] = results[i].stats;
  }
}

void CudaDevice::Apply(std::span<const Addition> additions, Stream stream) {
  apply_tasks_.clear();
  apply_words_.clear();
  uint32_t longest = 0;
  for (const auto& [target, delta, sign] : additions) {
    const bool dense = !delta->values.empty();
    const auto count = static_cast<uint32_t>(dense ? delta->values.size() : delta->entries.size());
    if (count == 0) continue;
    const size_t first = apply_words_.size();
    apply_tasks_.push_back({target, first, count, dense, dense ? sign : sign * delta->magnitude});
    apply_words_.resize(first + WholeQuads(count));
    const void* words =
        dense ? static_cast<const void*>(delta->values.data()) : delta->entries.data();
    std::memcpy(&apply_words_[first], words, count * sizeof(uint32_t));
    longest = std::max(longest, count);
  }
  if (apply_tasks_.empty()) return;
  auto* cuda_stream = static_cast<cudaStream_t>(stream);
  const ApplyTask* tasks = Stage(tasks_, apply_tasks_, cuda_stream);
  const uint32_t* words = Stage(words_, apply_words_, cuda_stream);
  if (ok())
    LaunchApply(tasks, static_cast<uint32_t>(apply_tasks_.size()), words, longest, cuda_stream);
}

void CudaDevice::AddSquares(const float* values, size_t count, double* total, Stream stream) {
  auto* sums = Reserve<double>(sums_, kMaxPartialSums);
  if (ok())
    LaunchAddSquares(values, static_cast<int64_t>(count), sums, total,
                     static_cast<cudaStream_t>(stream));
}

}  // namespace weir
