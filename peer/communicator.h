// The interface between Weir and MPI. A plug-in implements it, so that only jobs without servers
// need the MPI library.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace weir {

// Sends bytes between the ranks of a job. Any thread may call, but only one at a time. A call has
// no deadline and waits as long as the other ranks take, so make it under a Watchdog. After a
// failure the communicator cannot be used again.
class Communicator {
 public:
  struct RankInfo {
    int rank = 0;
    int ranks = 1;
    int local_rank = 0;  // among the ranks on this machine
    int local_ranks = 1;
  };
  using Pieces = std::vector<std::span<char>>;

  virtual ~Communicator() = default;

  virtual RankInfo rank_info() const = 0;
  // Whether Swap and the float32 Sum accept pointers to GPU memory.
  virtual bool reaches_gpus() const = 0;

  // Sends to one rank and receives from another at the same time. The sender and the receiver must
  // give pieces of the same sizes.
  virtual Status Swap(int to, const Pieces& sent, int from, const Pieces& received) = 0;

  // These run MPI's own all-reduce, in place.
  virtual Status Sum(float* values, size_t count) = 0;
  virtual Status Sum(uint16_t* bf16_values, size_t count) = 0;

  // Sends `own` to every other rank, and returns what each rank sent, in rank order.
  virtual StatusOr<std::vector<std::string>> Share(std::string own) = 0;

  // Every rank must call this last. If a rank exits without it, the launcher ends the other ranks.
  virtual void Close() = 0;

  // A rank for which the current call is waiting, or -1 if that is not known. Any thread may read
  // it.
  std::atomic<int> awaited = -1;
};

using CommunicatorOpener = StatusOr<std::unique_ptr<Communicator>> (*)();
inline constexpr const char* kCommunicatorSymbol = "kWeirOpenCommunicator";

// Loads the plug-in. Fails with InvalidArgument if Weir was built without MPI, or if MPI is not
// installed.
StatusOr<CommunicatorOpener> LoadCommunicator();

// Whether an MPI launcher, such as mpirun, started this process.
bool StartedByLauncher();

}  // namespace weir
