#include "selftest/servers.h"

#include <cstring>

#include "selftest/probe.h"

namespace weir {
namespace {

constexpr PeerId kFirstWorker = 1000;
constexpr uint64_t kRunId = 7;

}  // namespace

Servers::Servers(const Job& job) : device_(std::max(job.training.threads, 1)) {
  for (int shard = 0; shard < job.cluster.shards; ++shard)
    nodes_.emplace_back(job, shard, kRunId, device_);
  Settle(0);
}

std::vector<Servers::Reply> Servers::Deliver(size_t worker, const Envelope& envelope, double now) {
  nodes_[envelope.peer].Handle({kFirstWorker + worker, envelope.message}, now);
  return Settle(now);
}

std::vector<Servers::Reply> Servers::Tick(double now) {
  for (Node& node : nodes_) node.Tick(now);
  return Settle(now);
}

std::vector<Servers::Reply> Servers::Settle(double now) {
  if (nodes_[0].phase() == Node::Phase::kSaving) nodes_[0].Finish(OkStatus());
  std::vector<Reply> replies;
  for (bool busy = true; std::exchange(busy, false);) {
    for (PeerId shard = 0; shard < nodes_.size(); ++shard) {
      const Node::Actions actions = nodes_[shard].TakeActions();
      history_.insert(history_.end(), actions.history.begin(), actions.history.end());
      for (const auto& [peer, message] : actions.messages) {
        if (peer >= kFirstWorker) {
          replies.push_back({peer - kFirstWorker, {shard, message}});
        } else {
          nodes_[peer].Handle({shard, message}, now);
          busy = true;
        }
      }
    }
  }
  return replies;
}

std::vector<float> Servers::Weights() {
  const Manifest manifest = Must(nodes_[0].Describe()).manifest;
  const std::vector<Block> blocks = CutIntoBlocks(manifest, static_cast<int>(nodes_.size()));
  std::vector<float> weights(manifest.parameters());
  float* next = weights.data();
  for (size_t id = 0; id < blocks.size(); ++id) {
    const Payload bytes = Must(nodes_[blocks[id].shard].ReadBlock(kRunId, id)).payload;
    std::memcpy(next, bytes->data(), bytes->size());
    next += blocks[id].size;
  }
  return weights;
}

}  // namespace weir
