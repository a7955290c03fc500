#pragma once

#include <deque>
#include <vector>

#include "common/params/device/cpu_device.h"
#include "server/node/node.h"

namespace weir {

// All the shards of a job in one object, for in-process jobs and tests. Messages between shards are
// delivered at once. It is not thread-safe.
class Servers {
 public:
  struct Reply {
    size_t worker;
    Envelope envelope;  // `peer` is the shard that sends it
  };

  // `job` must outlive this object.
  explicit Servers(const Job& job);

  // Gives a worker's message to the shard `envelope.peer`. Deliver and Tick return the messages
  // that the shards then send to workers.
  std::vector<Reply> Deliver(size_t worker, const Envelope& envelope, double now);
  std::vector<Reply> Tick(double now);

  Node& node(size_t shard) { return nodes_[shard]; }

  // Returns the current weights of all tensors, concatenated.
  std::vector<float> Weights();

 private:
  std::vector<Reply> DeliverAll(double now);

  CpuDevice device_;
  std::deque<Node> nodes_;
};

}  // namespace weir
