#include "worker/service/worker.h"

#include <unistd.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/metrics/metrics_server.h"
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
    server.Publish(std::move(metrics), /*ready=*/client.state() != Client::State::kJoining);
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
  WEIR_ASSIGN(Client client,
              Client::Create(job, data.manifest, UniqueId(), identity, *device.device));
  LogInfo("worker {} trains {} weights on {}; metrics at http://{}/metrics", identity.name,
          HumanCount(static_cast<double>(data.manifest.parameters())), identity.device,
          identity.metrics_address);
  for (const std::string& note : job.notes) LogInfo("{}", note);

  Hub hub(job.cluster.worker_timeout_seconds);
  hub.AllowPayloads(data.manifest);
  for (int shard = 0; shard < job.cluster.shards; ++shard) WEIR_TRY(hub.Dial(job, shard));
  ShardExchange exchange(job, std::move(client), hub, MakeObserver(*metrics));
  Status outcome = Train(job, data, device, exchange);
  hub.Close(kFarewellSeconds);
  if (outcome.ok()) LogInfo("the job has finished");
  return outcome;
}

}  // namespace weir
