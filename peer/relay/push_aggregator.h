#pragma once

#include <map>

#include "server/shard/consistency_gate.h"
#include "server/shard/shard.h"

namespace weir {

// Adds up the pushes that a relay's workers make to one shard, and takes the largest entries of the
// sum as one push. It uses a shard's own parts: a Shard for the arithmetic, and a ConsistencyGate,
// for which passing the sum on is what publishing an update is on a shard.
class PushAggregator {
 public:
  // `job` must be a relay's, with the optimizer on the workers. It and `device` must outlive the
  // aggregator.
  static StatusOr<PushAggregator> Create(const Job& job, const Manifest& manifest, int shard,
                                         CpuDevice& device);

  // Sets whose pushes to wait for. Flush first if any participant goes, so that no push is dropped.
  void SetParticipants(const std::vector<Participant>& participants) {
    gate_.SetParticipants(participants);
  }
  bool participating(uint64_t worker, uint64_t incarnation) const {
    return gate_.participating(worker, incarnation);
  }

  // Both fail if the worker has broken the protocol.
  Status OnPiece(uint64_t worker, const Piece& piece);
  Status OnPush(PeerId link, uint64_t worker, const Push& push, double now);

  // Whether the sum should leave now.
  bool Due(double now) const;
  // Returns the sum of all pushes since the last call, or nothing if there was none. Fails if the
  // sum is not finite.
  StatusOr<std::optional<Bundle>> Flush();
  void ClearResidual() { shard_.ClearResidual(); }

  const Shard& shard() const { return shard_; }
  int64_t sums() const { return sums_; }
  int64_t samples() const { return samples_; }

 private:
  PushAggregator(const Job& job, Shard shard)
      : shard_(std::move(shard)),
        gate_(job.consistency),
        most_seconds_(job.cluster.step_timeout_seconds / 4) {}
  void Aggregate(bool in_any_order);

  Shard shard_;
  ConsistencyGate gate_;
  // A slow worker holds the others' pushes up for at most this long. Otherwise the coordinator
  // would take all of them to be slow.
  double most_seconds_;
  std::map<uint64_t, PeerId> links_;  // by worker, for the pushes since the last Flush
  std::optional<double> first_arrival_;
  std::vector<BundlePart> aggregated_;
  int64_t sums_ = 0;
  int64_t samples_ = 0;
};

}  // namespace weir
