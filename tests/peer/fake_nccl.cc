// A fake NCCL library, which checks its arguments against the declarations in nccl.h.
#include "tests/peer/fake_nccl.h"

#include <array>

namespace {

struct Id {
  std::array<char, 128> bytes;
};
constexpr int kInvalidArgument = 4;

int* TheCommunicator() {
  static int communicator = 0;
  return &communicator;
}

}  // namespace

std::function<void(void*, size_t, bool, void*)>& FakeNcclSum() {
  static std::function<void(void*, size_t, bool, void*)> sum;
  return sum;
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int ncclGetUniqueId(Id* id) {
  id->bytes.back() = 7;
  return 0;
}

int ncclCommInitRank(void** communicator, int ranks, Id id, int rank) {
  *communicator = TheCommunicator();
  return id.bytes.back() == 7 && rank < ranks ? 0 : kInvalidArgument;
}

int ncclAllReduce(const void* from, void* to, size_t count, int type, int operation,
                  void* communicator, void* stream) {
  if (from != to || (type != 7 && type != 9) || operation != 0 || communicator != TheCommunicator())
    return kInvalidArgument;
  FakeNcclSum()(to, count, type == 9, stream);
  return 0;
}

int ncclCommAbort(void* /*communicator*/) { return 0; }
const char* ncclGetErrorString(int /*result*/) { return "invalid argument"; }
}
// NOLINTEND(readability-identifier-naming)
