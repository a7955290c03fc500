// All that Weir asks of MPI. It is in a plug-in, so that only jobs without servers need the
// library.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace weir {

// Any thread may call, but one at a time. A call waits for as long as the other ranks take, so a
// Watchdog has to stand by. After a failure the fabric is of no more use.
class Communicator {
 public:
  struct RankInfo {
    int rank = 0;
    int ranks = 1;
    int local_rank = 0;  // on this machine
    int local_ranks = 1;
  };
  using Pieces = std::vector<std::span<char>>;

  virtual ~Communicator() = default;

  virtual RankInfo rank_info() const = 0;
  // Whether Swap, and Sum for float32, take a GPU's pointers.
  virtual bool reaches_gpus() const = 0;

  // Sends and receives at once. The pieces' sizes must be the same on both sides.
  virtual Status Swap(int to, const Pieces& sent, int from, const Pieces& received) = 0;

  // The library's all-reduce, in place.
  virtual Status Sum(float* values, size_t count) = 0;
  virtual Status Sum(uint16_t* bf16_values, size_t count) = 0;

  // Sends `own` to every other rank, and returns what all have sent, by rank.
  virtual StatusOr<std::vector<std::string>> Share(std::string own) = 0;

  // Every rank calls it last. If one exits without it, the launcher ends the others.
  virtual void Close() = 0;

  // A rank for which the present call waits, or -1 if that is not known. For any thread.
  std::atomic<int> awaited = -1;
};

using CommunicatorOpener = StatusOr<std::unique_ptr<Communicator>> (*)();
inline constexpr const char* kCommunicatorSymbol = "kWeirOpenCommunicator";

// Fails as bad input if this Weir has no MPI.
StatusOr<CommunicatorOpener> LoadCommunicator();

bool StartedByLauncher();

}  // namespace weir
