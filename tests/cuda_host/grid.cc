// Runs a kernel's grid on the CPU, with one fiber for each thread of a thread block. Each warp runs
// as far as it can before the next warp runs, so a missing barrier shows up as a read of poisoned
// or stale shared memory.
#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <numeric>
#include <random>

#include "common/base/status.h"
#include "tests/cuda_host/harness.h"

// shared_memory.ld defines these bounds of all __shared__ variables.
extern "C" char cuda_shared_begin[], cuda_shared_end[];  // NOLINT(modernize-avoid-c-arrays)

namespace weir::cuda_host {
namespace {

using boost::context::fiber;

constexpr uint32_t kLanes = 32;
constexpr size_t kStackBytes = size_t{128} << 10;

enum class Stop : uint8_t { kAtWarp, kAtBarrier, kFinished };

struct Thread {
  fiber self;
  fiber scheduler;
  Stop stop = Stop::kFinished;
  uint64_t offered = 0;
};

struct GridState {
  std::array<Thread, 1024> threads;
  Position position;
  std::array<uint64_t, kLanes> warp_values{};
  const std::function<void()>* kernel = nullptr;
  std::minstd_rand random;
};

// The state is never destroyed, because its fibers never return.
GridState& TheGridState() {
  static auto* const state = new GridState;
  return *state;
}

void Yield(Stop stop) {
  Thread& thread = TheGridState().threads[Here().thread.x];
  thread.stop = stop;
  thread.scheduler = std::move(thread.scheduler).resume();
}

Stop Resume(uint32_t index) {
  GridState& state = TheGridState();
  Thread& thread = state.threads[index];
  if (!thread.self) {
    thread.self = fiber(std::allocator_arg, boost::context::protected_fixedsize_stack(kStackBytes),
                        [&](fiber&& scheduler) -> fiber {
                          thread.scheduler = std::move(scheduler);
                          while (true) {
                            (*state.kernel)();
                            Yield(Stop::kFinished);
                          }
                        });
  }
  state.position.thread = {index, 0};
  thread.self = std::move(thread.self).resume();
  return thread.stop;
}

std::vector<uint32_t> Shuffled(uint32_t count) {
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), TheGridState().random);
  return order;
}

// Runs a warp until each lane has finished or waits at a barrier. Returns the number that wait.
uint32_t RunWarp(uint32_t first, std::span<const uint32_t> lanes) {
  GridState& state = TheGridState();
  while (true) {
    std::array<uint32_t, 3> stops{};
    for (const uint32_t lane : lanes) {
      const bool finished = state.threads[first + lane].stop == Stop::kFinished;
      ++stops[static_cast<size_t>(finished ? Stop::kFinished : Resume(first + lane))];
    }
    const uint32_t at_warp = stops[static_cast<size_t>(Stop::kAtWarp)];
    if (at_warp == 0) return stops[static_cast<size_t>(Stop::kAtBarrier)];
    Require(at_warp == kLanes, "every lane of a warp takes part in a warp operation");
    for (uint32_t lane = 0; lane < kLanes; ++lane)
      state.warp_values[lane] = state.threads[first + lane].offered;
  }
}

// AddressSanitizer is off here, because this also writes its padding between the variables.
__attribute__((no_sanitize("address"))) void PoisonSharedMemory() {
  for (volatile char* byte = cuda_shared_begin; byte != cuda_shared_end; ++byte)
    *byte = static_cast<char>(kPoison);
}

void RunBlock(uint32_t threads) {
  PoisonSharedMemory();
  for (uint32_t i = 0; i < threads; ++i) TheGridState().threads[i].stop = Stop::kAtBarrier;
  for (uint32_t waiting = threads; waiting > 0;) {
    waiting = 0;
    const std::vector<uint32_t> lanes = Shuffled(kLanes);
    for (const uint32_t warp : Shuffled(threads / kLanes)) waiting += RunWarp(warp * kLanes, lanes);
    Require(waiting == 0 || waiting == threads, "every thread of a block reaches a barrier");
  }
}

}  // namespace

const Position& Here() { return TheGridState().position; }

void Barrier() { Yield(Stop::kAtBarrier); }

const std::array<uint64_t, 32>& ShareInWarp(unsigned mask, uint64_t value) {
  Require(mask == ~0U, "warp operations name all lanes");
  TheGridState().threads[Here().thread.x].offered = value;
  Yield(Stop::kAtWarp);
  return TheGridState().warp_values;
}

void RunGrid(Extent grid, Extent threads, const std::function<void()>& kernel) {
  Require(threads.y == 1 && threads.x % kLanes == 0, "thread blocks are one row of whole warps");
  GridState& state = TheGridState();
  state.kernel = &kernel;
  for (const uint32_t block : Shuffled(grid.x * grid.y)) {
    state.position = {.block = {block % grid.x, block / grid.x}, .threads = threads, .grid = grid};
    RunBlock(threads.x);
  }
}

}  // namespace weir::cuda_host
