#include "worker/service/worker.h"

#include <unistd.h>

#include <filesystem>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/metrics/metrics_server.h"
#include "common/report/output_folder.h"
#include "common/rpc/hub.h"
#include "common/rpc/security.h"
#include "worker/client/shard_exchange.h"
#include "worker/train/trainer.h"

namespace weir {
namespace {

constexpr double kLogSeconds = 10;
constexpr double kFarewellSeconds = 2;

ShardExchange::Observer MakeObserver(MetricsServer& server) {
  return [&server, next_log = 0.0](const Client& client, const TrainingMeasures& measures) mutable {
    std::vector<Metric> metrics = ToMetrics(measures);
    metrics.push_back({"weir_checksum_mismatches_total",
                       "Blocks of the replica that had to be fetched again.",
                       static_cast<double>(client.checksum_mismatches())});
    metrics.push_back({"weir_skipped_steps_total", "Steps whose loss or gradient was not finite.",
                       static_cast<double>(client.skipped_steps())});
    server.Publish(std::move(metrics), /*ready=*/client.current());
    if (measures.loss && Now() >= next_log) {
      next_log = Now() + kLogSeconds;
      LogInfo("step {}, loss {:.4g}", measures.steps, *measures.loss);
    }
    return !LeaveRequested();
  };
}

}  // namespace

Status RunWorker(const Job& job, const WorkerOptions& options) {
  WEIR_TRY(CheckSecurity(job));
  WEIR_ASSIGN(const std::unique_ptr<MetricsServer> metrics, MetricsServer::Start(options.metrics));
  WEIR_ASSIGN(TrainingDevice device, OpenDevice(options.device, job.training.threads));
  WEIR_ASSIGN(const JobData data, LoadJobData(job));

  const Identity identity{
      options.name.empty() ? fmt::format("{}-{}", HostName(), getpid()) : options.name, HostName(),
      device.device->name(), metrics->address().ToString()};
  Descriptor lock;
  Errands errands;
  std::optional<StateDir> state_dir;
  if (!options.state_dir.empty()) {
    if (std::filesystem::absolute(options.state_dir + "/").lexically_normal() ==
        std::filesystem::absolute(OutputFolder::CheckpointsPath(job.output) + "/")
            .lexically_normal())
      return Invalid("--state-dir: {} is where shard 0 keeps its checkpoints", options.state_dir);
    WEIR_ASSIGN(lock, LockFolder(options.state_dir, "--state-dir", "worker"));
    state_dir.emplace(job, data.manifest, OpenFolder(options.state_dir), errands.executor());
  }
  WEIR_ASSIGN(const std::unique_ptr<Client> client,
              Client::Create(job, data.manifest, UniqueId(), identity, *device.device,
                             state_dir ? &*state_dir : nullptr));
  LogInfo("worker {} trains {} weights on {}; metrics at http://{}/metrics", identity.name,
          HumanCount(static_cast<double>(data.manifest.parameters())), identity.device,
          identity.metrics_address);
  for (const std::string& note : job.notes) LogInfo("{}", note);

  Hub hub(job);
  hub.AllowPayloads(data.manifest);

  ShardExchange exchange(job, *client, hub, MakeObserver(*metrics));
  Status outcome = Train(job, data, device, exchange);
  hub.Close(kFarewellSeconds);
  if (outcome.ok()) LogInfo("the job has ended");
  return outcome;
}

}  // namespace weir
