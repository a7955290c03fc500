#include "common/params/device/cpu_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "common/base/process.h"
#include "common/base/text.h"
#include "common/params/blocks/layout.h"
#include "common/params/device/cpu_passes.h"

namespace weir {
namespace {

// Below this many entries, waking the pool's threads takes more time than they save.
constexpr size_t kLeastThreadedEntries = 16384;

// The arrays of a larger model are evicted from the cache before the next step reads them.
constexpr size_t kMostCachedWeights = size_t{4} << 20;

Status OutOfMemory(size_t bytes) {
  return Failed("out of memory: at least {} is needed", HumanBytes(static_cast<double>(bytes)));
}

}  // namespace

void UseLargePages(void* memory, size_t bytes) {
  constexpr size_t kLargePage = size_t{2} << 20;
  // This is MADV_COLLAPSE, which needs Linux 6.1. Without it, the kernel converts the pages only
  // gradually.
  constexpr int kCollapse = 25;
  if (std::align(kLargePage, kLargePage, memory, bytes) == nullptr) return;
  for (const int advice : {MADV_HUGEPAGE, kCollapse})
    madvise(memory, bytes - bytes % kLargePage, advice);
}

CpuDevice::CpuDevice(int threads)
    : pool_(threads > 0 ? threads : UsableCores()), selectors_(pool_.size()) {}

std::string CpuDevice::name() const {
  return fmt::format("cpu ({}, {} thread{})", InstructionSet(), pool_.size(),
                     pool_.size() == 1 ? "" : "s");
}

StatusOr<std::shared_ptr<void>> CpuDevice::AllocateBytes(size_t bytes) {
  if (std::cmp_greater(allocated_ + bytes, MachineMemoryBytes()))
    return OutOfMemory(allocated_ + bytes);
  bytes = std::max<size_t>(bytes, 1);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return OutOfMemory(bytes);  // NOLINT(performance-no-int-to-ptr)
  // With small pages, both sparse updates and packed matrix products often miss the TLB.
  madvise(memory, bytes, MADV_HUGEPAGE);
  // A script's data loaders are forked processes. Each would otherwise keep a copy of every page
  // that a step changes.
  madvise(memory, bytes, MADV_DONTFORK);
  // Touching all pages now makes a lack of memory show before the job starts, not in its first
  // step. This is MADV_POPULATE_WRITE, which needs Linux 5.14 and which older headers do not name.
  constexpr int kPopulateWrite = 23;
  madvise(memory, bytes, kPopulateWrite);
  allocated_ += bytes;
  return std::shared_ptr<void>(memory, [this, bytes](void* mapped) {
    munmap(mapped, bytes);
    allocated_ -= bytes;
  });
}

void CpuDevice::Upload(void* device, const void* host, size_t bytes) {
  if (bytes > 0) std::memcpy(device, host, bytes);  // an empty array's pointer may be null
}

void CpuDevice::Download(void* host, const void* device, size_t bytes) {
  if (bytes > 0) std::memcpy(host, device, bytes);
}

void CpuDevice::Copy(void* to, const void* from, size_t bytes) {
  constexpr size_t kPiece = size_t{16} << 20;
  pool_.ForEach((bytes + kPiece - 1) / kPiece, [&](size_t i, size_t /*thread*/) {
    std::memcpy(static_cast<char*>(to) + i * kPiece, static_cast<const char*>(from) + i * kPiece,
                std::min(kPiece, bytes - i * kPiece));
  });
}

StatusOr<StepSums> CpuDevice::CompressInParts(std::span<const BlockArrays> blocks,
                                              const OptimizerStep& step, std::span<Delta> deltas,
                                              std::span<BlockStats> stats, const EarlyParts& early,
                                              Stream /*stream*/) {
  const StepSums sums = step.guard.Read();
  if (step.guard.gradient_squares != nullptr) *step.guard.gradient_squares = 0;
  if (!sums.finite()) return sums;
  OptimizerStep clipped = step;
  clipped.Clip(sums);
  size_t weights = 0;
  for (const BlockArrays& block : blocks) weights += block.size;
  // For a script, the pass reads the local weights before it writes them, so they are already in
  // the cache.
  const bool bypass_cache = weights > kMostCachedWeights && step.moved_share == 0;
  const auto compress = [&](size_t begin, size_t end) {
    pool_.ForEach(end - begin, [&](size_t offset, size_t thread) {
      const size_t i = begin + offset;
      selectors_[thread].Compress(blocks[i], clipped, bypass_cache, deltas[i], stats[i]);
    });
  };
  size_t begin = 0;
  for (const size_t end : early.ends) {
    compress(std::exchange(begin, end), end);
    early.on_ready(deltas.first(end));
  }
  compress(begin, blocks.size());
  return sums;
}

void CpuDevice::Apply(std::span<const Addition> additions, Stream /*stream*/) {
  size_t entries = 0;
  for (const Addition& addition : additions) {
    entries += addition.delta->entries.size() + addition.delta->values.size();
  }
  if (entries < kLeastThreadedEntries) {
    std::ranges::for_each(additions, Add);
  } else {
    pool_.ForEach(additions.size(), [&](size_t i, size_t /*thread*/) { Add(additions[i]); });
  }
}

void CpuDevice::ShrinkResiduals(std::span<const BlockArrays> blocks, float kept,
                                Stream /*stream*/) {
  pool_.ForEach(blocks.size(),
                [&](size_t i, size_t /*thread*/) { ShrinkResidual(blocks[i], kept); });
}

void CpuDevice::AddSquares(const float* values, size_t count, double* total, Stream /*stream*/) {
  partial_sums_.resize((count + kMaxBlockSize - 1) / kMaxBlockSize);
  pool_.ForEach(partial_sums_.size(), [&](size_t i, size_t /*thread*/) {
    const size_t begin = i * kMaxBlockSize;
    partial_sums_[i] = SumSquares({values + begin, std::min<size_t>(kMaxBlockSize, count - begin)});
  });
  for (const double sum : partial_sums_) *total += sum;
}

}  // namespace weir
