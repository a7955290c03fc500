// Questions to a running job. Each call has a deadline.
#pragma once

#include <functional>
#include <memory>

#include "common/protocol/messages.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

class Control {
 public:
  // Connects at the first call.
  static StatusOr<std::unique_ptr<Control>> Open(const Job& job, const Address& server);
  virtual ~Control() = default;

  virtual StatusOr<JobStatus> GetStatus(double seconds) = 0;
  virtual StatusOr<Description> Describe() = 0;
  virtual StatusOr<std::string> GetBlock(uint64_t run_id, size_t block) = 0;
  // Returns the summary once the job has ended.
  virtual StatusOr<JobStatus> Stop(const std::string& reason) = 0;
};

// Writes the job's model to `path`, a block at a time. A server passes `read_own` for the blocks
// that it holds itself, and `on_block` to hear of progress.
Status GatherModel(const Job& job, const Description& description, const std::string& path,
                   const std::function<StatusOr<Payload>(size_t block)>& read_own = nullptr,
                   const std::function<void()>& on_block = nullptr);

}  // namespace weir
