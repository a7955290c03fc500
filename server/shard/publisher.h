#pragma once

#include <map>

#include "common/base/time.h"
#include "common/protocol/outbox.h"
#include "common/protocol/update_log.h"
#include "server/control/shard_stats.h"
#include "server/shard/consistency_gate.h"
#include "server/shard/shard.h"

namespace weir {

// A shard that has its weights: folds pushes, publishes updates to every worker that subscribes,
// brings late ones up to date, and holds its state for a checkpoint.
class Publisher {
 public:
  // `log` ends at `version`. `job`, `shard_stats` and `outbox` must outlive the publisher.
  Publisher(const Job& job, Shard shard, Version version, UpdateLog log, ShardStats& shard_stats,
            Outbox& outbox);

  void Subscribe(PeerId peer, const Hello& hello);
  void Unsubscribe(PeerId peer) { subscribers_.erase(peer); }
  void Follow(const Membership& membership);

  // Takes what a worker may send. The failure says which rule it broke.
  Status Handle(PeerId peer, const Message& message);

  // Folds what can be folded and publishes if an update is due. Fails if training has diverged.
  Status Advance();
  void Tick(double now);

  // The mark whose state can be fetched, or 0. Each array can be fetched once.
  uint64_t snapshot_barrier() const { return snapshot_ ? barrier_.id : 0; }
  uint64_t snapshot_number() const { return snapshot_number_; }
  StatusOr<BlockData> TakeFromSnapshot(const Fetch& fetch);

  const Version& version() const { return version_; }
  Shard& shard() { return shard_; }
  const Shard& shard() const { return shard_; }

 private:
  struct Subscriber {
    uint64_t worker;
    int64_t backlog = 0;  // bytes sent that it has not said it has applied
    WaitTimer blocking;   // for which its backlog has held publishing up
  };

  Status Publish();
  void Broadcast(Update update);
  void Send(PeerId peer, const Payload& payload, Message message);
  Update EmptyUpdate();
  bool BlocksPublishing(const Subscriber& subscriber) const;
  void SnapshotIfDue();

  const Job& job_;
  Shard shard_;
  Version version_;
  UpdateLog log_;
  ShardStats& shard_stats_;
  Outbox& outbox_;
  ConsistencyGate gate_;
  std::map<PeerId, Subscriber> subscribers_;
  std::vector<Participant> participants_;
  bool must_notify_ = false;  // seats or mark have changed, and the workers have not heard

  Barrier barrier_;
  uint64_t snapshot_number_ = 0;
  // Copies of the state at the mark. Nothing is copied for a final one, as nothing changes.
  std::optional<std::map<std::pair<size_t, ArrayKind>, Payload>> snapshot_;
};

}  // namespace weir
