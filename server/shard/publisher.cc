#include "server/shard/publisher.h"

#include <algorithm>

#include "common/protocol/negotiation.h"

namespace weir {

Publisher::Publisher(const Job& job, Shard shard, Version version, UpdateLog log,
                     ShardStats& shard_stats, Outbox& outbox)
    : job_(job),
      shard_(std::move(shard)),
      version_(version),
      log_(std::move(log)),
      shard_stats_(shard_stats),
      outbox_(outbox),
      gate_(job.consistency) {}

// A worker that the log cannot bring up to date downloads every block. Each block is sent between
// two updates with the weights that it has at that moment, so the later updates apply to it.
void Publisher::Subscribe(PeerId peer, const Hello& hello) {
  const Features features = CommonFeatures(job_.features.supported, hello.features.supported);
  subscribers_[peer] = {hello.id, features};
  const std::vector<Replay> missed =
      hello.whole ? log_.After(hello.version) : std::vector<Replay>();
  const bool download = !hello.whole || (hello.version != version_ && missed.empty());
  outbox_.Send(peer, SubscribeReply{version_, download, features});
  for (const Replay& replay : missed) Send(peer, replay.payload, replay);
  Update notice = EmptyUpdate();
  gate_.Address(hello.id, notice);
  Send(peer, nullptr, std::move(notice));
}

Status Publisher::ReplaceWeights(const std::vector<BlockData>& blocks) {
  for (const BlockData& data : blocks) {
    if (Bytes(data.payload).empty()) continue;
    WEIR_TRY(shard_.Write(data));
    const Payload zeros = MakePayload(std::string(data.payload->size(), '\0'));
    WEIR_TRY(shard_.Write({data.block, ArrayKind::kResidual, 0, zeros}));
  }
  ++version_.number;
  log_.Clear();
  const std::vector<Checksum> checksums = shard_.AllChecksums();
  for (const auto& [peer, subscriber] : subscribers_)
    outbox_.Send(peer, SubscribeReply{version_, /*download=*/true, subscriber.features, checksums});
  return OkStatus();
}

void Publisher::OnMembership(const Membership& membership) {
  if (membership.participants != participants_) {
    gate_.SetParticipants(participants_ = membership.participants);
    must_notify_ = true;
  }
  if (membership.barrier != barrier_) {
    must_notify_ = must_notify_ || barrier_.final || membership.barrier.final;
    barrier_ = membership.barrier;
    snapshot_.reset();
  }
}

Status Publisher::Handle(PeerId peer, const Message& message) {
  const auto found = subscribers_.find(peer);
  if (found == subscribers_.end()) return OkStatus();  // it has been cut off
  Subscriber& subscriber = found->second;
  if (const auto* push = std::get_if<Push>(&message)) {
    if (push->samples < 0 ||
        push->samples > (job_.scripted ? kMaxSamples : job_.training.batch_size) ||
        !std::isfinite(push->loss))
      return Failed("it pushed {} samples with loss {}", push->samples, push->loss);
    WEIR_ASSIGN(const bool fresh, gate_.Accept(subscriber.worker, *push));
    if (fresh) shard_stats_.Record(*push, gate_.participants());
  } else if (const auto* applied = std::get_if<Applied>(&message)) {
    subscriber.backlog -= std::clamp<int64_t>(applied->bytes, 0, subscriber.backlog);
    subscriber.blocking.Reset();
  } else if (const auto* fetch = std::get_if<Fetch>(&message)) {
    WEIR_ASSIGN(const Payload weights, shard_.Read(fetch->block, ArrayKind::kWeights));
    Send(peer, weights, BlockData{.block = fetch->block, .payload = weights});
  } else if (!std::holds_alternative<BlockData>(message) &&
             !std::holds_alternative<Replay>(message)) {
    return Failed("it sent a message that a worker may not send");
  }
  return OkStatus();
}

Status Publisher::Advance() {
  SnapshotIfDue();  // must come before any push of a step after the barrier is aggregated
  while (const std::optional<ConsistencyGate::QueuedPush> next = gate_.NextToAggregate()) {
    const Status aggregated = shard_.Aggregate(next->push);
    if (aggregated.ok()) continue;
    const auto sender = std::ranges::find(subscribers_, next->worker,
                                          [](const auto& entry) { return entry.second.worker; });
    if (sender == subscribers_.end()) continue;
    outbox_.Send(sender->first,
                 End{End::Kind::kFailed, Reason(Within("its push was bad", aggregated))});
    subscribers_.erase(sender);
  }
  const auto blocks_publishing = [this](const auto& entry) {
    return BlocksPublishing(entry.second);
  };
  if (gate_.UpdateDue() && std::ranges::none_of(subscribers_, blocks_publishing)) return Publish();
  if (must_notify_) Broadcast(EmptyUpdate());
  return OkStatus();
}

Status Publisher::Publish() {
  WEIR_ASSIGN(const Payload payload, shard_.UpdateWeights());
  gate_.AcknowledgeAll();
  if (!Bytes(payload).empty()) {
    const Version before = version_;
    ++version_.number;
    log_.Append({before, version_, payload});
  }
  Update update = EmptyUpdate();
  update.payload = payload;
  if (payload && !barrier_.final) update.checksums = shard_.ChecksumDue(version_.number);
  Broadcast(std::move(update));
  SnapshotIfDue();
  return OkStatus();
}

Update Publisher::EmptyUpdate() {
  if (!barrier_.final || gate_.UpdateDue()) return {.number = version_.number};
  return {.number = version_.number, .final = barrier_.id, .checksums = shard_.AllChecksums()};
}

void Publisher::Broadcast(Update update) {
  must_notify_ = false;
  for (auto next = subscribers_.begin(); next != subscribers_.end();) {
    const auto& [peer, subscriber] = *next++;
    gate_.Address(subscriber.worker, update);
    Send(peer, update.payload, update);
  }
}

void Publisher::Send(PeerId peer, const Payload& payload, Message message) {
  const auto found = subscribers_.find(peer);
  if (found == subscribers_.end()) return;
  // Publishing never waits for a worker that is not a participant. Such a worker is disconnected
  // when it falls too far behind, which bounds its queue.
  if (found->second.backlog > 2 * kMaxBacklogBytes + 2 * shard_.bytes()) {
    outbox_.Cut(peer, "it is too far behind the updates");
    subscribers_.erase(found);
    return;
  }
  found->second.backlog += BacklogBytes(payload);
  outbox_.Send(peer, std::move(message));
}

bool Publisher::BlocksPublishing(const Subscriber& subscriber) const {
  return subscriber.backlog >= kMaxBacklogBytes && gate_.participating(subscriber.worker);
}

void Publisher::Tick(double now) {
  for (auto& [peer, subscriber] : subscribers_) {
    if (!BlocksPublishing(subscriber)) subscriber.blocking.Reset();
    if (subscriber.blocking.Advance(now) > job_.cluster.step_timeout_seconds)
      outbox_.Cut(peer, "it has stopped applying updates (cluster.step_timeout)");
  }
}

void Publisher::SnapshotIfDue() {
  if (barrier_.id == 0 || snapshot_) return;
  if (gate_.participants() > 0 ? gate_.clock() < barrier_.step : gate_.UpdateDue()) return;
  snapshot_.emplace();
  snapshot_number_ = version_.number;
  if (barrier_.final) return;
  for (const size_t id : shard_.ids()) {
    for (const ArrayKind array : SavedArrays(job_, StoreRole::kShard))
      (*snapshot_)[{id, array}] = *shard_.Read(id, array);
  }
}

StatusOr<BlockData> Publisher::TakeFromSnapshot(const Fetch& fetch) {
  BlockData data{fetch.block, fetch.array, fetch.tag};
  if (!snapshot_ || barrier_.final) {
    WEIR_ASSIGN(data.payload, shard_.Read(fetch.block, fetch.array));
  } else if (auto entry = snapshot_->extract({fetch.block, fetch.array})) {
    data.payload = std::move(entry.mapped());
  }
  return data;
}

}  // namespace weir
