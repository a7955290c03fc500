#pragma once

#include <deque>
#include <vector>

#include "common/params/device/cpu_device.h"
#include "server/node/node.h"

namespace weir {

// A job's shards in one object. Their messages to each other arrive at once.
class Servers {
 public:
  struct Reply {
    size_t worker;
    Envelope envelope;  // `peer` is the shard that sends it
  };

  // `job` must outlive the servers.
  explicit Servers(const Job& job);

  // `envelope.peer` is the shard that gets it.
  std::vector<Reply> Deliver(size_t worker, const Envelope& envelope, double now);
  std::vector<Reply> Tick(double now);

  Node& node(size_t shard) { return nodes_[shard]; }

  // The model as it is now: every tensor's weights, one after another.
  std::vector<float> Weights();

 private:
  std::vector<Reply> Settle(double now);

  CpuDevice device_;
  std::deque<Node> nodes_;
};

}  // namespace weir
