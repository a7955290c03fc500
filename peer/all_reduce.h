#pragma once

#include "common/params/device/comm_stream.h"
#include "peer/nccl.h"

namespace weir {

// Sums an array in device memory over all ranks. Every rank gets the same bits.
class AllReduce {
 public:
  // Longer arrays are summed in pieces of this many values, which stay in the cache and bound the
  // scratch memory.
  static constexpr size_t kPieceSize = size_t{1} << 20;

  // Every rank must call this, with the same `algorithm` and `bf16`. The other arguments must
  // outlive the result.
  static StatusOr<std::unique_ptr<AllReduce>> Create(Algorithm algorithm, bool bf16,
                                                     ProcessGroup& group, Device& device,
                                                     CommStream& comm);

  // Describes the algorithm, for the log.
  std::string name() const;

  // Replaces `values` with the sum over all ranks of their `weight` times their values. Every rank
  // must call it with the same count. Returns when the work on the CommStream is done.
  Status Sum(float* values, size_t count, float weight = 1);

 private:
  // A range of the elements of a piece.
  struct Range {
    size_t begin;
    size_t count;
  };
  using Ranges = std::vector<Range>;

  AllReduce(Algorithm algorithm, bool bf16, ProcessGroup& group, Device& device, CommStream& comm);

  Algorithm Choose(size_t bytes) const;
  template <typename T>
  Status SumPiece(T* values, size_t count);
  template <typename T>
  Status SumByLibrary(T* values, size_t count);
  template <typename T>
  Status SumByHalving(T* values, size_t count);
  template <typename T>
  Status SumByRing(T* values, size_t count);
  Ranges PartRanges(size_t count, int first, int end) const;
  template <typename T>
  Status Swap(int to, T* source, const Ranges& sent, int from, T* target, const Ranges& received);

  Algorithm algorithm_;
  bool bf16_;
  ProcessGroup& group_;
  CommStream& comm_;
  bool staged_;  // whether values go through `stage_`, as MPI cannot reach the GPU's memory
  std::unique_ptr<Nccl> nccl_;
  DeviceArray<float> incoming_;
  DeviceArray<uint16_t> narrowed_;
  // Pinned host memory, used only with a GPU. An element has the same index here as in its piece.
  std::pmr::vector<float> stage_;
};

}  // namespace weir
