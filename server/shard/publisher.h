#pragma once

#include <map>

#include "common/base/time.h"
#include "common/protocol/outbox.h"
#include "common/protocol/update_log.h"
#include "server/control/shard_stats.h"
#include "server/shard/consistency_gate.h"
#include "server/shard/link_trials.h"
#include "server/shard/row_server.h"
#include "server/shard/shard.h"

namespace weir {

// The work of a shard that has its weights. It aggregates pushes, sends updates to every subscribed
// worker, brings a worker that is behind up to date, and keeps a snapshot of its state for a
// checkpoint. All messages go to the outbox.
class Publisher {
 public:
  // The last entry of `log` must lead to `version`. The references must outlive the publisher.
  Publisher(const Job& job, Shard shard, Version version, UpdateLog log, ShardStats& shard_stats,
            ShardTables& tables, Outbox& outbox);

  void Subscribe(PeerId peer, const Hello& hello);
  void Unsubscribe(PeerId peer);
  void OnMembership(const Membership& membership);

  // Handles a message from a worker. Fails if the worker has broken the protocol.
  Status Handle(PeerId peer, const Message& message);

  // Takes a relay's `sum` of these pushes, which have no payloads of their own. Each is then
  // acknowledged like any other. Fails if the relay has broken the protocol.
  Status HandleSum(std::span<const Envelope> pushes, const Payload& sum);

  // Aggregates the pushes that the consistency mode allows, and publishes an update if one is due.
  // In sync mode it sends a piece of the update as soon as all pushes have arrived that far. Fails
  // if training has diverged.
  Status Advance(double now);
  void Tick(double now);

  // Puts these blocks in place of the weights, and makes every subscriber download them. A block
  // without a payload stays as it is. Call it only while nobody trains.
  Status ReplaceWeights(const std::vector<BlockData>& blocks);

  // The id of the barrier whose snapshot is ready, or 0. Each array of it can be taken once.
  uint64_t snapshot_barrier() const { return snapshot_ ? barrier_.id : 0; }
  uint64_t snapshot_number() const { return snapshot_number_; }
  StatusOr<BlockData> TakeFromSnapshot(const Fetch& fetch);
  std::optional<RowData> TakeFromSnapshot(const RowFetch& fetch) {
    return rows_.ReadSnapshot(fetch);
  }

  // Call once the outbox has been sent. It does work that no message had to wait for.
  void AfterSending() { shard_.ApplyUpdate(); }

  const Version& version() const { return version_; }
  Shard& shard() { return shard_; }
  const Shard& shard() const { return shard_; }

 private:
  struct Subscriber {
    uint64_t worker;
    std::string name;
    Features features;        // that both ends support
    bool pipelines = false;   // whether kPipeline is among them
    int64_t backlog = 0;      // bytes sent that the worker has not yet reported as applied
    WaitTimer blocking;       // how long that backlog has blocked publishing
    bool has_pieces = false;  // it has been sent the pieces of the update under way
  };

  // Returns the place for the push's deltas, or null if the push is to be ignored.
  StatusOr<PushDeltas*> Admit(const Subscriber& subscriber, const Push& push);
  Status OnPush(const Subscriber& subscriber, const Push& push);
  Status AggregateAndPublish(double now);
  bool MayPublish();
  bool UpdateDue() const;
  void PublishPiece();
  Status Publish(double now);
  // `pieces` are the update's whole payload. All but the last have been sent to some subscribers.
  void Broadcast(Update update, std::span<const Payload> pieces = {});
  Payload Interleaved(const Payload& payload) const;
  void Send(PeerId peer, const Payload& payload, Message message);
  // Call before the subscriber is sent the first byte of an update's payload.
  void AskForTiming(PeerId peer, const Subscriber& subscriber);
  LinkTrials::Situation TrialSituation() const;
  void JudgeTrials(double now);
  void FailTrial(PeerId peer, const std::string& reason);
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
  RowServer rows_;
  bool awaits_copy_ = false;  // rows have changed, and their update waits for the copy
  std::map<PeerId, Subscriber> subscribers_;
  LinkTrials trials_;
  std::map<uint64_t, std::string> failed_trials_;  // reasons by worker, until it has been told
  std::vector<Participant> participants_;
  std::vector<Payload> pieces_;  // of the update under way
  bool large_backlog_ = false;   // some subscriber may have enough to block publishing
  bool must_notify_ = false;     // participants or barrier have changed since the last update

  Barrier barrier_;
  uint64_t snapshot_number_ = 0;
  // The arrays as they were at the barrier, by block. At a final barrier the map stays empty,
  // because the arrays no longer change and can be read directly.
  std::optional<std::map<std::pair<size_t, ArrayKind>, Payload>> snapshot_;
};

}  // namespace weir
