#pragma once

#include <memory>

#include "common/rpc/grpc_transport.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

// Answers a server's unary calls, which are all calls except the Exchange stream. The methods run
// on the thread that calls GrpcTransport::Receive.
class Queries {
 public:
  virtual ~Queries() = default;
  virtual JobStatus GetStatus() = 0;
  virtual StatusOr<Description> Describe() = 0;
  struct Weights {
    Version version;
    Payload bytes;
  };
  virtual StatusOr<Weights> GetBlock(uint64_t run_id, size_t block) = 0;
  // Snapshot and GetSavedBlock are for `weir export`; proto/weir.proto describes them. `answer` has
  // the same rules as Stop's.
  using SnapshotCallback = std::function<void(const StatusOr<std::string>& checkpoint)>;
  virtual void Snapshot(const SnapshotCallback& answer) { answer(std::string()); }
  virtual StatusOr<Weights> GetSavedBlock(const std::string& /*checkpoint*/, size_t /*block*/) {
    return Invalid("it serves no checkpoint");
  }

  // Stop asks the job to stop. The implementation must call `answer` exactly once, before the
  // listener is destroyed, and keeps at most kMaxPendingStops such calls waiting.
  using StopCallback = std::function<void(const StatusOr<JobStatus>&)>;
  static constexpr size_t kMaxPendingStops = 64;
  virtual void Stop(const std::string& reason, StopCallback answer) = 0;
};

// A shard's gRPC server. Each incoming stream becomes a link of the transport. Destroying the
// listener closes the transport.
class Listener {
 public:
  // `transport` and `queries` must outlive the listener.
  static StatusOr<std::unique_ptr<Listener>> Start(const Job& job, const Address& address,
                                                   GrpcTransport& transport, Queries& queries);
  virtual ~Listener() = default;
};

}  // namespace weir
