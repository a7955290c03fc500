#pragma once

#include "common/base/time.h"
#include "common/protocol/bundles.h"
#include "common/protocol/outbox.h"
#include "peer/relay/push_aggregator.h"
#include "peer/relay/shard_copy.h"

namespace weir {

// All that a relay does for one shard. It has one link to that shard, and one from each of its
// workers. It passes their messages on in both directions, with two exceptions: pushes are summed
// by a PushAggregator, and workers that are behind catch up from a ShardCopy.
class ShardRoute {
 public:
  // `job` is as for PushAggregator, and `hello` is the relay's. `job`, `replica`, `device` and
  // `outbox` must outlive the route.
  static StatusOr<std::unique_ptr<ShardRoute>> Create(const Job& job, const Manifest& manifest,
                                                      const Hello& hello, int shard,
                                                      Replica& replica, CpuDevice& device,
                                                      Outbox& outbox);

  void AddWorker(PeerId peer, const Hello& hello);
  bool has(PeerId peer) const { return workers_.contains(peer); }
  void OnWorker(PeerId peer, const Message& message, double now);

  // Takes a bundle from the shard, already unpacked. Fails if the shard's weights do not fit the
  // relay's copy, but passes the workers' messages on even then.
  Status OnShard(std::vector<Envelope> envelopes, double arrived);
  std::vector<Envelope> Unpack(const Bundle& bundle) { return reader_.Unpack(bundle); }
  // Call when the link to the shard has closed. Workers that were connected through it are cut off,
  // and call again.
  void OnLost(const std::string& reason);
  void OnMembership(const Membership& membership);
  // Sends this last message to every worker.
  void EndWorkers(const Message& last);

  // Call after any of those, and several times a second. Fails if the sum is not finite.
  Status Advance(double now);
  // Sends the pushes that it holds, and then this last message, to the shard.
  void EndLink(const Message& last);

  // Whether the shard has answered on the present link.
  bool open() const { return open_; }
  // Whether it has called the shard, and that link has not been lost yet.
  bool linked() const { return reconnect_.linked(); }
  // Whether a worker has called for the shard since the shard last answered.
  bool unreached() const { return unreached_; }
  std::vector<std::pair<Identity, Report>> workers() const;
  const Hello* HelloOf(PeerId peer) const;
  ShardCopy& copy() { return copy_; }
  const PushAggregator& aggregator() const { return aggregator_; }

 private:
  struct Worker {
    Hello hello;
    Report report;
    bool announced = false;       // its Hello has gone to the shard
    bool asked = false;           // the copy has tried to load its blocks
    std::optional<Version> sent;  // of the last SubscribeReply or update that was passed to it
    std::vector<size_t> fetches;  // the blocks that it waits for
  };

  ShardRoute(const Job& job, Hello hello, int shard, Replica& replica, PushAggregator aggregator,
             Outbox& outbox);
  Status Forward(PeerId peer, Worker& worker, const Message& message, double now);
  void RemoveWorker(PeerId peer);
  void PassDown(PeerId peer, Worker& worker, Message message);
  void Subscribe(PeerId peer, Worker& worker, SubscribeReply reply);
  void UpdateParticipants();
  void LoadCopy(double now);
  void FollowShard(double now);
  void ServeFetches();
  void SendBundles();
  void SendSum();

  const Job& job_;
  Hello hello_;
  PeerId shard_;
  Outbox& outbox_;
  PushAggregator aggregator_;
  ShardCopy copy_;
  Status failure_;

  ReconnectTimer reconnect_;
  bool open_ = false;
  bool unreached_ = false;
  WaitTimer without_workers_;
  BundleWriter writer_;
  BundleReader reader_;
  Version sent_membership_;  // on the present link

  std::map<PeerId, Worker> workers_;
  Membership membership_;
  std::vector<Participant> participants_;  // those of the membership that are workers here
  std::optional<PeerId> source_;           // the worker from which the copy loads
  WaitTimer source_silent_;
};

}  // namespace weir
