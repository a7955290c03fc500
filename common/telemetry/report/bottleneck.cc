#include "common/telemetry/report/bottleneck.h"

#include <algorithm>

namespace weir {
namespace {

double Busy(const WorkerStatus& worker) {
  return worker.data_seconds + worker.compute_seconds + worker.encode_seconds;
}

double WaitFraction(const WorkerStatus& worker) {
  return worker.wait_seconds / std::max(Busy(worker) + worker.wait_seconds, 1e-9);
}

}  // namespace

// The worker that waits least is the slowest, and limits the job. If even that worker spends most
// of its time waiting, the limit is the network or the shards.
SpeedLimit FindSpeedLimit(std::vector<WorkerStatus> workers) {
  std::erase_if(workers, [](const WorkerStatus& worker) {
    return worker.steps == 0 || worker.state == "left";
  });
  if (workers.empty()) return {};
  const auto [least, most] = std::ranges::minmax_element(workers, {}, WaitFraction);
  if (WaitFraction(*least) > 0.5) return {"the network or the shards"};
  const double longest =
      std::max({least->data_seconds, least->compute_seconds, least->encode_seconds});
  const char* phase = longest == least->compute_seconds  ? "compute"
                      : longest == least->encode_seconds ? "encode"
                                                         : "data";
  if (WaitFraction(*most) - WaitFraction(*least) <= 0.25) return {phase};
  return {fmt::format("{} on worker {}", phase, least->name), least->name};
}

}  // namespace weir
