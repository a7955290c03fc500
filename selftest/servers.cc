#include "selftest/servers.h"

#include <cstring>

#include "selftest/probe.h"

namespace weir {
namespace {

constexpr PeerId kFirstWorker = 2 * kFirstCaller;

}  // namespace

Servers::Servers(const Job& job) : device_(std::max(job.training.threads, 1)) {
  for (int shard = 0; shard < job.cluster.shards; ++shard)
    nodes_.emplace_back(job, shard, IdGenerator(~uint64_t{0} - shard, 0), device_);
  Tick(0);
}

std::vector<Servers::Reply> Servers::Deliver(size_t worker, const Envelope& envelope, double now) {
  nodes_[envelope.peer].Handle({kFirstWorker + worker, envelope.message}, now);
  return DeliverAll(now);
}

std::vector<Servers::Reply> Servers::Tick(double now) {
  for (Node& node : nodes_) node.Tick(now);
  return DeliverAll(now);
}

std::vector<Servers::Reply> Servers::DeliverAll(double now) {
  if (Coordinator& coordinator = *nodes_[0].coordinator(); coordinator.ModelDue(now)) {
    coordinator.OnModel(OkStatus(), now);
    nodes_[0].Tick(now);
  }
  std::vector<Reply> replies;
  for (bool busy = true; std::exchange(busy, false);) {
    for (PeerId shard = 0; shard < nodes_.size(); ++shard) {
      const Outbox outbox = nodes_[shard].TakeOutbox();
      for (const auto& [peer, message, arrived] : outbox.messages) {
        if (peer >= kFirstWorker) {
          replies.push_back({peer - kFirstWorker, {shard, message}});
        } else {
          // Shards connect only to shard 0.
          if (peer != shard)
            nodes_[peer % kFirstCaller].Handle({shard == 0 ? 0 : kFirstCaller + shard, message},
                                               now);
          busy = true;
        }
      }
    }
  }
  return replies;
}

std::vector<float> Servers::Weights() {
  const Description description = Must(nodes_[0].Describe());
  const Manifest& manifest = description.manifest;
  const std::vector<Block> blocks = CutIntoBlocks(manifest, static_cast<int>(nodes_.size()));
  std::vector<float> weights(manifest.parameters());
  float* next = weights.data();
  for (size_t id = 0; id < blocks.size(); ++id) {
    const Payload bytes = Must(nodes_[blocks[id].shard].ReadBlock(description.run_id, id));
    std::memcpy(next, bytes->data(), bytes->size());
    next += blocks[id].size;
  }
  return weights;
}

}  // namespace weir
