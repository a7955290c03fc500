// Measures the median time of a float32 all-reduce.
//
//   mpirun -n RANKS reduce_latency BYTES...
//
// It prints a line "ALGORITHM BYTES SECONDS" for each algorithm and size.
#include "bench/support/bench_program.h"
#include "common/params/device/cpu_device.h"
#include "peer/all_reduce.h"

namespace weir {
namespace {

// Each measurement covers several calls, because the time of a single call would mostly show how
// far apart the ranks start it.
StatusOr<double> Time(ProcessGroup& group, AllReduce& reduce, float* values, size_t bytes) {
  const size_t calls = std::clamp<size_t>((size_t{1} << 20) / bytes, 1, 100);
  std::array<double, 5> seconds{};
  WEIR_TRY(reduce.Sum(values, bytes / sizeof(float)));
  for (double& turn : seconds) {
    WEIR_TRY(group.AllGather({}).status());
    Stopwatch watch;
    for (size_t i = 0; i < calls; ++i) WEIR_TRY(reduce.Sum(values, bytes / sizeof(float)));
    turn = watch.Lap() / static_cast<double>(calls);
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

Status Run(const std::vector<std::string>& words) {
  WEIR_ASSIGN(const CommunicatorOpener open, LoadCommunicator());
  WEIR_ASSIGN(const std::unique_ptr<ProcessGroup> group,
              ProcessGroup::Join(open, {}, [](const Status& why) {
                LogExitReason(Reason(why));
                std::_Exit(1);
              }));
  CpuDevice device(1);
  const std::unique_ptr<CommStream> comm = device.OpenCommStream();
  for (const std::string& word : words) {
    const size_t bytes = std::stoull(word);
    WEIR_ASSIGN(const DeviceArray<float> values, device.Allocate<float>(bytes / sizeof(float)));
    for (const Algorithm algorithm : {Algorithm::kLibrary, Algorithm::kHalving, Algorithm::kRing}) {
      WEIR_ASSIGN(const auto reduce, AllReduce::Create(algorithm, false, *group, device, *comm));
      WEIR_ASSIGN(const double seconds, Time(*group, *reduce, values.get(), bytes));
      if (group->rank() == 0) fmt::print("{} {} {}\n", NameOf(algorithm), bytes, seconds);
    }
  }
  group->Leave(OkStatus());
  return OkStatus();
}

}  // namespace
}  // namespace weir

int main(int count, char** words) { return weir::RunBenchProgram(count, words, weir::Run); }
