#include "worker/service/worker_runtime.h"

#include <unistd.h>

#include <filesystem>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/rpc/tls/credentials.h"
#include "common/telemetry/metrics/table_metrics.h"
#include "common/telemetry/report/output_folder.h"

namespace weir {
namespace {

constexpr double kLogSeconds = 10;
constexpr double kCloseSeconds = 2;

std::filesystem::path Normal(const std::string& folder) {
  return std::filesystem::absolute(folder + "/").lexically_normal();
}

}  // namespace

StatusOr<std::unique_ptr<WorkerRuntime>> WorkerRuntime::Open(const Job& job,
                                                             const WorkerOptions& options) {
  WEIR_TRY(CheckSecurity(job));
  std::unique_ptr<WorkerRuntime> runtime(new WorkerRuntime(job, options));
  std::string& name = runtime->options_.name;
  if (name.empty()) name = fmt::format("{}-{}", HostName(), getpid());
  runtime->trace_ = Trace::Open(options.trace, "worker " + name);
  WEIR_ASSIGN(runtime->metrics_, MetricsServer::Start(options.metrics, job.security));
  return runtime;
}

Status WorkerRuntime::Connect(const Manifest& manifest, Device& device,
                              std::span<float* const> tensors, std::function<bool()> must_leave) {
  const Identity identity{options_.name, HostName(), device.name(),
                          Advertised(metrics_->address(), job_.cluster.RouteTo(0)).ToString()};
  if (const std::string& folder = options_.state_dir; !folder.empty()) {
    if (Normal(folder) == Normal(OutputFolder::CheckpointsPath(job_.output)))
      return Invalid("--state-dir: {} is where shard 0 keeps its checkpoints", folder);
    WEIR_ASSIGN(lock_, LockFolder(folder, "--state-dir", "worker"));
    state_dir_.emplace(job_, manifest, OpenFolder(folder), disk_thread_.executor());
  }
  if (!device.is_host()) {
    const auto bytes = static_cast<double>(BlockStore::WorkerBytes(job_, manifest, device));
    LogInfo("the exchange takes {} of the memory of {}, which is {:.1f} bytes a weight",
            HumanBytes(bytes), identity.device, bytes / static_cast<double>(manifest.parameters()));
  }
  WEIR_ASSIGN(client_, Client::Create(job_, manifest, UniqueId(), identity, device,
                                      state_dir_ ? &*state_dir_ : nullptr, tensors));
  LogInfo("worker {} trains {} weights on {}; metrics at {}://{}/metrics", identity.name,
          HumanCount(static_cast<double>(manifest.parameters())), identity.device,
          job_.security.metrics_scheme(), identity.metrics_address);
  for (const std::string& note : job_.notes) LogInfo("{}", note);

  energy_.FinishLoading();
  client_->report().meters = energy_.meters();
  client_->report().metered_seconds = energy_.seconds();
  transport_.emplace(job_).AllowPayloads(manifest);
  Transport* transport = &*transport_;
  if (BackgroundCoder::Helps(job_, manifest)) {
    transport = &coder_.emplace(*transport_, client_->replica().store(), job_.cluster.shards);
    client_->push_writer().DeferEncoding();
  }
  exchange_.emplace(
      job_, *client_, *transport,
      [this, must_leave = std::move(must_leave)](const Client&, const TrainingMeasures& measures) {
        Observe(measures);
        return !must_leave();
      },
      trace_.get(), &energy_);
  return OkStatus();
}

std::vector<Metric> WorkerMetrics(const TrainingMeasures& measures, int64_t checksum_mismatches,
                                  int64_t skipped_steps, const std::vector<Meter>& meters,
                                  std::optional<double> watts) {
  std::vector<Metric> metrics = ToMetrics(measures);
  metrics.push_back({"weir_checksum_mismatches_total",
                     "Blocks of the replica that had to be fetched again.",
                     static_cast<double>(checksum_mismatches)});
  metrics.push_back({"weir_skipped_steps_total", "Steps whose loss or gradient was not finite.",
                     static_cast<double>(skipped_steps)});
  AddMachineEnergy(meters, watts, metrics);
  return metrics;
}

void WorkerRuntime::Observe(const TrainingMeasures& measures) {
  std::vector<Metric> metrics =
      WorkerMetrics(measures, client_->checksum_mismatches(), client_->skipped_steps(),
                    client_->report().meters, energy_.watts());
  if (!client_->tables().specs().empty()) AddLookUpMetrics(client_->report(), metrics);
  metrics_->Publish(std::move(metrics), /*ready=*/client_->current());
  if (measures.loss && Now() >= next_log_) {
    next_log_ = Now() + kLogSeconds;
    LogInfo("step {}, loss {:.4g}", measures.steps, *measures.loss);
  }
}

void WorkerRuntime::Disconnect() {
  if (coder_) coder_->Stop();
  transport_.value().Close(kCloseSeconds);
  if (trace_) trace_->Flush();
}

}  // namespace weir
