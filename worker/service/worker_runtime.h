#pragma once

#include "common/rpc/grpc_transport.h"
#include "common/telemetry/metrics/metrics_server.h"
#include "worker/client/shard_exchange.h"

namespace weir {

struct WorkerOptions {
  std::string name;  // empty: the host's name and the process id
  Address metrics;
  std::string state_dir;       // empty: its own state is not saved
  std::string trace;           // empty: none
  std::string loading_energy;  // that `weir run` has measured, from EnergyMeter::HandOver
};

std::vector<Metric> WorkerMetrics(const TrainingMeasures& measures, int64_t checksum_mismatches,
                                  int64_t skipped_steps, const std::vector<Meter>& meters,
                                  std::optional<double> watts);

// What every worker process has, whoever trains in it: a client on gRPC, its metrics and its state
// directory.
class WorkerRuntime {
 public:
  // `job` must outlive the station.
  static StatusOr<std::unique_ptr<WorkerRuntime>> Open(const Job& job,
                                                       const WorkerOptions& options);

  // `device` must outlive the station too. `tensors` are a script's, as for Client::Create. The
  // worker leaves once `must_leave` holds, which is asked after each step and while it waits.
  Status Connect(const Manifest& manifest, Device& device, std::span<float* const> tensors,
                 std::function<bool()> must_leave);

  Client& client() { return *client_; }
  ShardExchange& exchange() { return exchange_.value(); }

  // After the exchange's Close.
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
  std::optional<ShardExchange> exchange_;
  double next_log_ = 0;
};

}  // namespace weir
