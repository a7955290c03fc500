#pragma once

#include <memory>

#include "common/report/job_status.h"
#include "common/rpc/hub.h"

namespace weir {

// The calls that only read. They are made on the thread that calls Hub::Receive.
class Queries {
 public:
  virtual ~Queries() = default;
  virtual JobStatus GetStatus() = 0;
  virtual StatusOr<Description> Describe() = 0;
  virtual StatusOr<BlockData> GetBlock(uint64_t run_id, size_t block) = 0;
};

// A shard's gRPC server. Callers' streams become links of the hub; destruction closes the hub.
class Listener {
 public:
  // `hub` and `queries` must outlive the listener.
  static StatusOr<std::unique_ptr<Listener>> Start(const Job& job, const Address& address, Hub& hub,
                                                   Queries& queries);
  virtual ~Listener() = default;
};

}  // namespace weir
