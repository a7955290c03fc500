#pragma once

#include "common/rpc/grpc_transport.h"
#include "common/telemetry/metrics/metrics_server.h"
#include "worker/client/background_coder.h"
#include "worker/client/shard_exchange.h"

namespace weir {

struct WorkerOptions {
  std::string name;  // if empty, the host name and the process id are used
  Address metrics;
  std::string state_dir;       // if empty, the worker does not save its own state
  std::string trace;           // if empty, no trace is written
  std::string loading_energy;  // what `weir run` measured, from EnergyMeter::ExportLoading
};

std::vector<Metric> WorkerMetrics(const TrainingMeasures& measures, int64_t checksum_mismatches,
                                  int64_t skipped_steps, const std::vector<Meter>& meters,
                                  std::optional<double> watts);

// The parts that the worker daemon and a script's worker have in common: a client on gRPC, a
// metrics server, a trace and a state directory.
class WorkerRuntime {
 public:
  // Starts the metrics server. `job` must outlive the runtime.
  static StatusOr<std::unique_ptr<WorkerRuntime>> Open(const Job& job,
                                                       const WorkerOptions& options);

  // Creates the client and the exchange. `device` must outlive the runtime. `tensors` are a
  // script's weights, as for Client::Create. `must_leave` is called after each step and during
  // waits, and the worker leaves the job once it returns true.
  Status Connect(const Manifest& manifest, Device& device, std::span<float* const> tensors,
                 std::function<bool()> must_leave);

  // These may be called only after Connect has succeeded.
  Client& client() { return *client_; }
  ShardExchange& exchange() { return exchange_.value(); }

  // Closes the connections and flushes the trace. Call after the exchange's Close.
  void Disconnect();

 private:
  WorkerRuntime(const Job& job, WorkerOptions options)
      : job_(job),
        options_(std::move(options)),
        energy_(OpenEnergyCounters(), options_.loading_energy) {}
  void Observe(const TrainingMeasures& measures);

  const Job& job_;
  WorkerOptions options_;
  EnergyMeter energy_;
  std::unique_ptr<MetricsServer> metrics_;
  Descriptor lock_;
  SerialExecutor disk_thread_;
  std::optional<StateDir> state_dir_;
  std::unique_ptr<Trace> trace_;
  std::unique_ptr<Client> client_;
  std::optional<GrpcTransport> transport_;
  std::optional<BackgroundCoder> coder_;
  std::optional<ShardExchange> exchange_;
  double next_log_ = 0;
};

}  // namespace weir
