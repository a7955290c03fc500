#pragma once

#include "common/params/device/comm_stream.h"
#include "peer/nccl.h"

namespace weir {

// Sums device memory over all ranks, which end with the same bits.
class AllReduce {
 public:
  // Longer arrays go in pieces, which stay in the cache and bound the scratch memory.
  static constexpr size_t kPieceSize = size_t{1} << 20;

  // Every rank calls it, with the same first two. The others must outlive the result.
  static StatusOr<std::unique_ptr<AllReduce>> Create(Algorithm algorithm, bool bf16,
                                                     ProcessGroup& group, Device& device,
                                                     CommStream& comm);

  // For people.
  std::string name() const;

  // Each rank's values count `weight` times. Returns when the lane is done.
  Status Sum(float* values, size_t count, float weight = 1);

 private:
  // Of a piece's elements.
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
  Ranges Stretch(size_t count, int first, int end) const;
  template <typename T>
  Status Swap(int to, T* source, const Ranges& sent, int from, T* target, const Ranges& received);

  Algorithm algorithm_;
  bool bf16_;
  ProcessGroup& group_;
  CommStream& comm_;
  bool staged_;  // MPI cannot reach the device's memory
  std::unique_ptr<Nccl> nccl_;
  DeviceArray<float> incoming_;
  DeviceArray<uint16_t> narrowed_;
  std::pmr::vector<float> stage_;  // for a GPU: pinned, with each element where it is in its piece
};

}  // namespace weir
