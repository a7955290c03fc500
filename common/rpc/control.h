// Queries and stops a running job from outside, as `weir status` and `weir stop` do.
#pragma once

#include <functional>
#include <memory>

#include "common/protocol/messages.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

// A client for the unary calls of one shard's server. Each call blocks and has a deadline.
class Control {
 public:
  // Returns a client that connects when its first call is made.
  static StatusOr<std::unique_ptr<Control>> Open(const Job& job, const Address& server);
  virtual ~Control() = default;

  // `seconds` is the call's deadline.
  virtual StatusOr<JobStatus> GetStatus(double seconds) = 0;
  virtual StatusOr<Description> Describe() = 0;
  // One block's weights as float32 bytes.
  struct Weights {
    Version version;
    std::string bytes;
  };
  // Returns the current weights of one of this shard's blocks or, with the name of a `checkpoint`
  // from Snapshot, those of any block in it.
  virtual StatusOr<Weights> GetBlock(uint64_t run_id, size_t block,
                                     const std::string& checkpoint) = 0;
  // Has shard 0 take a checkpoint, and returns its name. The name is empty if it cannot now.
  virtual StatusOr<std::string> Snapshot() = 0;
  // Asks the job to stop, waits until it has ended, and returns its summary.
  virtual StatusOr<JobStatus> Stop(const std::string& reason) = 0;
};

// Fetches the job's model from its shards one block at a time, and writes it to `path`. A server
// passes `read_own` to read the blocks that it holds itself. `on_block` is called before each
// block, so that the caller can report progress. It logs a warning if the weights changed
// meanwhile.
Status GatherModel(const Job& job, const Description& description, const std::string& path,
                   const std::function<StatusOr<Payload>(size_t block)>& read_own = nullptr,
                   const std::function<void()>& on_block = nullptr);

// Writes one version of a running job's model, which it gets from a new checkpoint on shard 0.
// Without a checkpoint it gathers the model.
Status ExportModel(const Job& job, const Description& description, const std::string& path);

}  // namespace weir
