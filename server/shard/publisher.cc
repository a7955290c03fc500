#include "server/shard/publisher.h"

#include <algorithm>

#include "common/protocol/negotiation.h"

namespace weir {
namespace {

int64_t TotalBytes(std::span<const Payload> pieces) {
  int64_t bytes = 0;
  for (const Payload& piece : pieces) bytes += std::ssize(Bytes(piece));
  return bytes;
}

}  // namespace

Publisher::Publisher(const Job& job, Shard shard, Version version, UpdateLog log,
                     ShardStats& shard_stats, ShardTables& tables, Outbox& outbox)
    : job_(job),
      shard_(std::move(shard)),
      version_(version),
      log_(std::move(log)),
      shard_stats_(shard_stats),
      outbox_(outbox),
      gate_(job.consistency),
      rows_(job, tables, outbox),
      trials_(job) {}

// A worker that the log cannot bring up to date downloads every block. Each block is sent between
// two updates with the weights that it has at that moment, so the later updates apply to it.
void Publisher::Subscribe(PeerId peer, const Hello& hello) {
  if (const auto failed = failed_trials_.extract(hello.id))
    return outbox_.Send(peer, End{End::Kind::kBusy, failed.mapped(), Cause::kSlowLink});
  const Features features = CommonFeatures(job_.features.supported, hello.features.supported);
  subscribers_[peer] = {hello.id, hello.identity.name, features, features.contains(kPipeline)};
  std::vector<Replay> missed = hello.whole ? log_.After(hello.version) : std::vector<Replay>();
  // A relay replays payloads itself. It may lack a change of term, which must not make the worker
  // that gave this shard its weights drop them.
  const auto has_payload = [](const Replay& replay) { return !Bytes(replay.payload).empty(); };
  if (!hello.identity.relay.empty() && std::ranges::any_of(missed, has_payload)) missed.clear();
  const bool download = !hello.whole || (hello.version != version_ && missed.empty());
  if (features.contains(kLinkTrial)) trials_.Begin(peer);
  // A job that starts again before its first update subscribes its workers a second time. They keep
  // the blocks that match, or else this shard would hold the only copy of the first weights.
  const bool again = !hello.whole && version_.number == 0;
  outbox_.Send(peer, SubscribeReply{version_, download, features,
                                    again ? shard_.AllChecksums() : std::vector<Checksum>(),
                                    trials_.has(peer)});
  for (Replay replay : missed) {
    if (!features.contains(kPipeline)) replay.payload = Interleaved(replay.payload);
    Send(peer, replay.payload, replay);
  }
  Update notice = EmptyUpdate();
  gate_.Address(hello.id, notice);
  Send(peer, nullptr, std::move(notice));
}

void Publisher::Unsubscribe(PeerId peer) {
  subscribers_.erase(peer);
  trials_.Forget(peer);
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
  for (auto& [peer, subscriber] : subscribers_) {
    subscriber.has_pieces = false;  // a SubscribeReply makes it drop them
    trials_.Forget(peer);
    outbox_.Send(peer, SubscribeReply{version_, /*download=*/true, subscriber.features, checksums});
  }
  return OkStatus();
}

void Publisher::OnMembership(const Membership& membership) {
  if (membership.participants != participants_) {
    gate_.SetParticipants(participants_ = membership.participants);
    rows_.ForgetFormerParticipants(gate_);
    must_notify_ = true;
  }
  if (membership.barrier != barrier_) {
    must_notify_ = must_notify_ || barrier_.final || membership.barrier.final;
    barrier_ = membership.barrier;
    snapshot_.reset();
    rows_.DropSnapshot();
  }
}

Status Publisher::Handle(PeerId peer, const Message& message) {
  const auto found = subscribers_.find(peer);
  if (found == subscribers_.end()) return OkStatus();  // it has been cut off
  Subscriber& subscriber = found->second;
  if (const auto* push = std::get_if<Push>(&message)) return OnPush(subscriber, *push);
  if (const auto* request = std::get_if<RowRequest>(&message))
    return rows_.OnRequest(peer, subscriber.worker, *request, gate_);
  if (const auto* gradients = std::get_if<RowGradients>(&message))
    return rows_.OnGradients(subscriber.worker, *gradients, gate_);
  if (const auto* piece = std::get_if<Piece>(&message)) {
    WEIR_ASSIGN(PushDeltas* const deltas,
                gate_.Arriving(subscriber.worker, piece->incarnation, piece->step));
    if (deltas != nullptr) WEIR_TRY(Within("its push was bad", shard_.Receive(*piece, *deltas)));
  } else if (const auto* applied = std::get_if<Applied>(&message)) {
    subscriber.backlog -= std::clamp<int64_t>(applied->bytes, 0, subscriber.backlog);
    subscriber.blocking.Reset();
  } else if (const auto* timing = std::get_if<LinkTiming>(&message)) {
    if (trials_.has(peer) || gate_.participating(subscriber.worker))
      trials_.OnTiming(peer, *timing, version_.number);
  } else if (const auto* fetch = std::get_if<Fetch>(&message)) {
    WEIR_ASSIGN(const Payload weights, shard_.Read(fetch->block, ArrayKind::kWeights));
    Send(peer, weights, BlockData{.block = fetch->block, .payload = weights});
  } else if (!std::holds_alternative<BlockData>(message) &&
             !std::holds_alternative<Replay>(message)) {
    return Failed("it sent a message that a worker may not send");
  }
  return OkStatus();
}

StatusOr<PushDeltas*> Publisher::Admit(const Subscriber& subscriber, const Push& push) {
  if (push.samples < 0 || push.samples > (job_.scripted ? kMaxSamples : job_.training.batch_size) ||
      !std::isfinite(push.loss))
    return Failed("it pushed {} samples with loss {}", push.samples, push.loss);
  return gate_.Arriving(subscriber.worker, push.incarnation, push.step);
}

Status Publisher::OnPush(const Subscriber& subscriber, const Push& push) {
  WEIR_ASSIGN(PushDeltas* const deltas, Admit(subscriber, push));
  if (deltas == nullptr) return OkStatus();
  WEIR_TRY(Within("its push was bad", shard_.Receive(push, *deltas)));
  if (push.trained()) trials_.NotePush(TotalBytes(deltas->payloads));
  gate_.Accept(subscriber.worker, push);
  shard_stats_.Record(push, gate_.participants());
  return OkStatus();
}

// The first push that counts carries the whole sum, and the others are queued as empty. The sum may
// include a worker that is no longer a participant, whose samples then count twice. Its changes to
// exact tensors are dropped, because they cannot be added to those of the next worker in slot 0.
Status Publisher::HandleSum(std::span<const Envelope> pushes, const Payload& sum) {
  float share = 0;
  double rate = 0;
  bool all_count = true;
  for (const auto& [peer, message, arrived] : pushes) {
    const Push& push = std::get<Push>(message);
    if (!push.trained()) continue;
    share += push.share;
    rate += double{push.share} * push.rate;
    const auto found = subscribers_.find(peer);
    all_count = all_count && found != subscribers_.end() &&
                gate_.participating(found->second.worker, push.incarnation);
  }
  if (!std::isfinite(rate)) return Failed("it pushed with share {} and rate {}", share, rate);
  bool carried = false;
  for (const auto& [peer, message, arrived] : pushes) {
    const auto found = subscribers_.find(peer);
    if (found == subscribers_.end()) continue;
    Push push = std::get<Push>(message);
    WEIR_ASSIGN(PushDeltas* const deltas, Admit(found->second, push));
    if (deltas == nullptr) continue;
    shard_stats_.Record(push, gate_.participants());
    if (push.trained() && !std::exchange(carried, true)) {
      push.payload = sum;
      WEIR_TRY(Within("its push was bad", shard_.Receive(push, *deltas)));
      if (!all_count) shard_.DropExact(*deltas);
      trials_.NotePush(std::ssize(Bytes(sum)));
      deltas->summed = true;
      push.share = share;
      push.rate = share > 0 ? static_cast<float>(rate / share) : 0;
    } else {
      push.samples = 0;
      push.share = 0;
    }
    gate_.Accept(found->second.worker, push);
  }
  return OkStatus();
}

Status Publisher::Advance(double now) {
  if (trials_.any()) JudgeTrials(now);
  if (rows_.settled()) WEIR_TRY(AggregateAndPublish(now));
  rows_.AnswerDue(gate_);
  return OkStatus();
}

// Pushes wait in the gate while changed rows are on the way to their copy. The update for the
// earlier pushes goes out before those are taken, so that a stream of pushes cannot hold it up.
Status Publisher::AggregateAndPublish(double now) {
  if (std::exchange(awaits_copy_, false) && MayPublish() && UpdateDue()) WEIR_TRY(Publish(now));
  SnapshotIfDue();  // must come before any push of a step after the barrier is aggregated
  for (auto& [worker, push, deltas] : gate_.TakeReady()) {
    rows_.Take(worker, push);
    shard_.Aggregate(push, std::move(deltas));
  }
  if (job_.consistency.mode != Mode::kSync || UpdateDue()) WEIR_TRY(rows_.Step());
  awaits_copy_ = !rows_.settled();
  if (awaits_copy_) return OkStatus();
  const bool may_publish = MayPublish();
  if (may_publish && UpdateDue()) return Publish(now);
  if (must_notify_) Broadcast(EmptyUpdate());
  if (may_publish && shard_.selects_pieces()) PublishPiece();
  return OkStatus();
}

bool Publisher::MayPublish() {
  const auto blocks_publishing = [this](const auto& entry) {
    return BlocksPublishing(entry.second);
  };
  large_backlog_ = large_backlog_ && std::ranges::any_of(subscribers_, [](const auto& entry) {
                     return entry.second.backlog >= kMaxBacklogBytes;
                   });
  return !large_backlog_ || std::ranges::none_of(subscribers_, blocks_publishing);
}

// An update whose first pieces are out has to be finished even if all who pushed for it are gone.
bool Publisher::UpdateDue() const {
  return gate_.UpdateDue() || (!pieces_.empty() && !gate_.AnyUnacknowledged());
}

void Publisher::PublishPiece() {
  const size_t first = shard_.selected();
  const std::vector<PushDeltas*> arriving = gate_.ArrivedBeyond(first);
  size_t end = shard_.ids().size();
  for (const PushDeltas* push : arriving) {
    if (!push->complete) end = std::min(end, push->encoded.size());
  }
  if (end == shard_.ids().size()) return;
  const Piece piece{.first = first, .payload = shard_.SelectPiece(arriving, end)};
  pieces_.push_back(piece.payload);
  for (auto next = subscribers_.begin(); next != subscribers_.end();) {
    auto& [peer, subscriber] = *next++;
    if (first == 0) subscriber.has_pieces = subscriber.pipelines;
    if (!subscriber.has_pieces) continue;
    if (first == 0) AskForTiming(peer, subscriber);
    Send(peer, piece.payload, piece);
  }
}

Status Publisher::Publish(double now) {
  WEIR_ASSIGN(const Payload rest, shard_.FinishUpdate());
  gate_.AcknowledgeAll();
  if (!Bytes(rest).empty()) {
    const Version before = version_;
    ++version_.number;
    pieces_.push_back(rest);
    log_.Append(before, version_, pieces_);
    trials_.NoteUpdate(TotalBytes(pieces_), now);
  }
  const std::vector<Payload> pieces = std::exchange(pieces_, {});
  Update update = EmptyUpdate();
  if (rest && !barrier_.final) update.checksums = shard_.ChecksumDue(version_.number);
  Broadcast(std::move(update), pieces);
  SnapshotIfDue();
  return OkStatus();
}

Update Publisher::EmptyUpdate() {
  if (!barrier_.final || UpdateDue()) return {.number = version_.number};
  return {.number = version_.number, .final = barrier_.id, .checksums = shard_.AllChecksums()};
}

void Publisher::Broadcast(Update update, std::span<const Payload> pieces) {
  must_notify_ = false;
  if (outbox_.messages.empty()) outbox_.messages.reserve(subscribers_.size());
  Payload whole;  // these two are made only if a subscriber needs them
  Payload interleaved;
  const auto payload_for = [&](Subscriber& subscriber) -> Payload {
    if (pieces.empty()) return nullptr;
    if (std::exchange(subscriber.has_pieces, false)) return pieces.back();
    if (!whole) whole = JoinPieces(pieces);
    if (subscriber.pipelines) return whole;
    if (!interleaved) interleaved = Interleaved(whole);
    return interleaved;
  };
  for (auto next = subscribers_.begin(); next != subscribers_.end();) {
    auto& [peer, subscriber] = *next++;
    gate_.Address(subscriber.worker, update);
    if (!pieces.empty() && !subscriber.has_pieces) AskForTiming(peer, subscriber);
    update.payload = payload_for(subscriber);
    Send(peer, update.payload, update);
  }
}

// A payload from a worker's log has not been checked. If it is malformed, it is passed on as it is,
// and its receiver refuses it.
Payload Publisher::Interleaved(const Payload& payload) const {
  if (Bytes(payload).empty()) return payload;
  StatusOr<std::string> interleaved = Interleave(*payload, shard_.blocks().sizes);
  return interleaved.ok() ? MakePayload(*std::move(interleaved)) : payload;
}

void Publisher::Send(PeerId peer, const Payload& payload, Message message) {
  const auto found = subscribers_.find(peer);
  if (found == subscribers_.end()) return;
  // Publishing never waits for a worker that is not a participant. Such a worker is disconnected
  // when it falls too far behind, which bounds its queue.
  const int64_t backlog = found->second.backlog;
  if (trials_.has(peer) && backlog > trials_.MostBacklog(shard_.bytes()))
    return FailTrial(peer, trials_.DescribeFailure(peer, TrialSituation()));
  if (backlog > 2 * kMaxBacklogBytes + 2 * shard_.bytes()) {
    outbox_.Cut(peer, "it is too far behind the updates");
    return Unsubscribe(peer);
  }
  found->second.backlog += BacklogBytes(payload);
  large_backlog_ = large_backlog_ || found->second.backlog >= kMaxBacklogBytes;
  outbox_.Send(peer, std::move(message));
}

void Publisher::AskForTiming(PeerId peer, const Subscriber& subscriber) {
  if (trials_.any() && subscriber.features.contains(kLinkTrial)) outbox_.Send(peer, LinkTest());
}

LinkTrials::Situation Publisher::TrialSituation() const {
  const auto timed = [this](const auto& entry) {
    return entry.second.features.contains(kLinkTrial) || !gate_.participating(entry.second.worker);
  };
  return {version_.number, gate_.participants(), std::ranges::all_of(subscribers_, timed)};
}

// A worker hears that it has passed only after it has applied every earlier update.
void Publisher::JudgeTrials(double now) {
  for (const auto& [peer, failure] : trials_.Judge(TrialSituation(), now))
    failure ? FailTrial(peer, *failure) : outbox_.Send(peer, LinkTest{.passed = true});
}

// An End would wait behind the worker's backlog, so the worker gets the reason at its next call.
void Publisher::FailTrial(PeerId peer, const std::string& reason) {
  constexpr size_t kMostRemembered = 1024;
  const Subscriber& subscriber = subscribers_.at(peer);
  if (failed_trials_.size() == kMostRemembered) failed_trials_.clear();
  failed_trials_[subscriber.worker] = reason;
  // On shard 0 the coordinator logs the reason.
  if (shard_.index() != 0)
    outbox_.Warn(fmt::format("worker {} cannot join: {}", subscriber.name, reason));
  outbox_.Cut(peer, reason);
  Unsubscribe(peer);
}

bool Publisher::BlocksPublishing(const Subscriber& subscriber) const {
  return subscriber.backlog >= kMaxBacklogBytes && gate_.participating(subscriber.worker);
}

// The other workers wait too while publishing is blocked. This limit is half of the coordinator's,
// so that the job drops the worker with the backlog and not one of them.
void Publisher::Tick(double now) {
  for (auto& [peer, subscriber] : subscribers_) {
    if (!BlocksPublishing(subscriber)) subscriber.blocking.Reset();
    if (subscriber.blocking.Advance(now) > job_.cluster.step_timeout_seconds / 2)
      outbox_.Cut(peer, "it has stopped applying updates (half of cluster.step_timeout)");
  }
}

void Publisher::SnapshotIfDue() {
  // While an update is under way, its first pieces are in neither the residual nor the weights.
  if (barrier_.id == 0 || snapshot_ || !pieces_.empty()) return;
  if (gate_.participants() > 0 ? gate_.clock() < barrier_.step : gate_.UpdateDue()) return;
  snapshot_.emplace();
  rows_.BeginSnapshot();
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
