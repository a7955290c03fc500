#include "peer/relay/shard_route.h"

#include <algorithm>

namespace weir {
namespace {

// A worker asks for at most 64 blocks at a time, and for as many again after a second reply.
constexpr size_t kMostFetches = 1024;

}  // namespace

ShardRoute::ShardRoute(const Job& job, Hello hello, int shard, Replica& replica,
                       PushAggregator aggregator, Outbox& outbox)
    : job_(job),
      hello_(std::move(hello)),
      shard_(shard),
      outbox_(outbox),
      aggregator_(std::move(aggregator)),
      copy_(shard, replica) {
  hello_.shard = shard;
}

StatusOr<std::unique_ptr<ShardRoute>> ShardRoute::Create(const Job& job, const Manifest& manifest,
                                                         const Hello& hello, int shard,
                                                         Replica& replica, CpuDevice& device,
                                                         Outbox& outbox) {
  WEIR_ASSIGN(PushAggregator aggregator, PushAggregator::Create(job, manifest, shard, device));
  return std::unique_ptr<ShardRoute>(
      new ShardRoute(job, hello, shard, replica, std::move(aggregator), outbox));
}

void ShardRoute::AddWorker(PeerId peer, const Hello& hello) {
  const auto earlier = std::ranges::find(workers_, hello.id,
                                         [](const auto& entry) { return entry.second.hello.id; });
  if (earlier != workers_.end()) {
    const Lost lost{"it has called again"};
    outbox_.Send(earlier->first, lost);
    OnWorker(earlier->first, lost, 0);
  }
  unreached_ = !open_;
  workers_[peer] = {hello};
  workers_[peer].hello.identity.relay = hello_.identity.name;
}

std::vector<std::pair<Identity, Report>> ShardRoute::workers() const {
  std::vector<std::pair<Identity, Report>> all;
  all.reserve(workers_.size());
  for (const auto& [peer, worker] : workers_)
    all.emplace_back(worker.hello.identity, worker.report);
  return all;
}

const Hello* ShardRoute::HelloOf(PeerId peer) const {
  const auto found = workers_.find(peer);
  return found == workers_.end() ? nullptr : &found->second.hello;
}

void ShardRoute::OnWorker(PeerId peer, const Message& message, double now) {
  Worker& worker = workers_.at(peer);
  const Status handled = EndsLink(message) ? OkStatus() : Forward(peer, worker, message, now);
  if (handled.ok() && !EndsLink(message)) return;
  Message last =
      handled.ok() ? message : End{End::Kind::kFailed, "it broke the protocol: " + Reason(handled)};
  if (!handled.ok()) outbox_.Send(peer, last);
  const bool announced = worker.announced;
  RemoveWorker(peer);
  if (announced) writer_.Add(peer, std::move(last));
}

Status ShardRoute::Forward(PeerId peer, Worker& worker, const Message& message, double now) {
  if (peer == source_) {
    source_silent_.Reset();
    // Its model may differ from the relay's. The coordinator will tell it so.
    if (!copy_.Handle(message, now).ok()) copy_.OnLost();
    if (!copy_.loading()) source_.reset();
    return OkStatus();
  }
  if (!worker.announced) return OkStatus();
  if (const auto* push = std::get_if<Push>(&message)) {
    if (aggregator_.participating(worker.hello.id, push->incarnation))
      return aggregator_.OnPush(peer, worker.hello.id, *push, now);
    // Its worker is no longer a participant. The coordinator takes back the batches that it names.
    // No participant has a step 0, so the shard cannot mistake this for an empty push.
    if (!push->used.empty()) writer_.Add(peer, Push{.used = push->used});
  } else if (const auto* piece = std::get_if<Piece>(&message)) {
    return aggregator_.OnPiece(worker.hello.id, *piece);
  } else if (const auto* membership = std::get_if<Membership>(&message)) {
    OnMembership(*membership);
  } else if (const auto* fetch = std::get_if<Fetch>(&message)) {
    if (worker.fetches.size() == kMostFetches) return Failed("it asks for too many blocks");
    worker.fetches.push_back(fetch->block);
  } else if (std::holds_alternative<Hello>(message) || std::holds_alternative<Bundle>(message)) {
    return Failed("it sent a message that a worker may not send");
  } else {
    if (const auto* report = std::get_if<Report>(&message)) worker.report = *report;
    writer_.Add(peer, message);
  }
  return OkStatus();
}

void ShardRoute::RemoveWorker(PeerId peer) {
  workers_.erase(peer);
  if (peer == source_) {
    source_.reset();
    copy_.OnLost();
  }
  UpdateParticipants();
}

void ShardRoute::OnMembership(const Membership& membership) {
  if (membership.version <= membership_.version) return;
  membership_ = membership;
  UpdateParticipants();
}

void ShardRoute::UpdateParticipants() {
  std::set<uint64_t> here;
  for (const auto& [peer, worker] : workers_) {
    if (worker.sent) here.insert(worker.hello.id);
  }
  std::vector<Participant> next = membership_.participants;
  std::erase_if(next, [&](const Participant& each) { return !here.contains(each.worker); });
  if (next == participants_) return;
  // The coordinator adds participants at the end, so any other change means that one has gone.
  if (std::ranges::mismatch(participants_, next).in1 != participants_.end()) SendSum();
  aggregator_.SetParticipants(participants_ = std::move(next));
}

Status ShardRoute::OnShard(std::vector<Envelope> envelopes, double arrived) {
  open_ = true;
  unreached_ = false;
  Status fits;
  for (Envelope& envelope : envelopes) {
    if (envelope.peer == kOwnLink) {
      const uint64_t generation = copy_.version().generation;
      if (fits.ok()) fits = copy_.Handle(envelope.message, arrived);
      if (generation != 0 && copy_.version().generation != generation) {
        SendSum();
        aggregator_.ClearResidual();  // the job has returned to a checkpoint
      }
    } else if (const auto found = workers_.find(envelope.peer); found != workers_.end()) {
      PassDown(found->first, found->second, std::move(envelope.message));
    }
  }
  return fits;
}

void ShardRoute::PassDown(PeerId peer, Worker& worker, Message message) {
  if (auto* reply = std::get_if<SubscribeReply>(&message))
    return Subscribe(peer, worker, std::move(*reply));
  if (const auto* update = std::get_if<Update>(&message); update != nullptr && worker.sent)
    worker.sent->number = update->number;
  if (EndsLink(message)) RemoveWorker(peer);
  outbox_.Send(peer, std::move(message));
}

// The shard tells a worker that is behind to download. The copy's log may save it that.
void ShardRoute::Subscribe(PeerId peer, Worker& worker, SubscribeReply reply) {
  std::vector<Replay> missed;
  if (reply.download && !worker.sent && worker.hello.whole)
    missed = copy_.Missed(worker.hello.version, reply.version);
  reply.download = reply.download && missed.empty();
  worker.sent = reply.version;
  outbox_.Send(peer, std::move(reply));
  for (Replay& replay : missed) outbox_.Send(peer, std::move(replay));
}

void ShardRoute::OnLost(const std::string& reason) {
  reconnect_.Lose();
  if (!std::exchange(open_, false)) return;
  EndWorkers(Lost{reason});
  copy_.OnLost();
  writer_ = {};
  reader_ = {};
  sent_membership_ = {};
  membership_ = {};  // the next process of the shard may serve another run
}

void ShardRoute::EndWorkers(const Message& last) {
  while (!workers_.empty()) {
    outbox_.Send(workers_.begin()->first, last);
    RemoveWorker(workers_.begin()->first);
  }
}

void ShardRoute::EndLink(const Message& last) {
  SendSum();
  SendBundles();
  if (reconnect_.linked()) outbox_.Send(shard_, last);
}

Status ShardRoute::Advance(double now) {
  if (!reconnect_.linked() && !workers_.empty()) {
    LoadCopy(now);
    if (!source_ && reconnect_.Due(now)) outbox_.Send(shard_, hello_);
  }
  if (open_) FollowShard(now);
  for (Envelope& envelope : copy_.TakeMessages()) {
    if (!source_) {
      writer_.Add(kOwnLink, std::move(envelope.message));
    } else if (std::holds_alternative<Fetch>(envelope.message)) {
      outbox_.Send(*source_, std::move(envelope.message));
    }
  }
  if (!open_) return failure_;
  // The copy has subscribed first, so it gets each update before any worker does.
  for (auto& [peer, worker] : workers_) {
    if (!copy_.called() || std::exchange(worker.announced, true)) continue;
    writer_.Add(peer, worker.hello);
    SendBundles();  // a manifest may fill a whole frame
  }
  ServeFetches();
  if (aggregator_.Due(now)) SendSum();
  SendBundles();
  return failure_;
}

// A worker's replica does not change before it has subscribed, so it keeps the version in its
// Hello.
void ShardRoute::LoadCopy(double now) {
  if (source_silent_.Advance(now) > job_.cluster.worker_timeout_seconds && source_) {
    source_.reset();
    copy_.OnLost();
  }
  for (auto& [peer, worker] : workers_) {
    if (source_ || copy_.whole()) return;
    if (!worker.hello.whole || std::exchange(worker.asked, true)) continue;
    copy_.LoadFromWorker(worker.hello.version);
    if (copy_.loading()) source_ = peer;
    source_silent_.Reset();
  }
}

// Updates cost money on the long link, so a relay without workers stops getting them. It keeps the
// link, on which it hears of the job's end.
void ShardRoute::FollowShard(double now) {
  if (!workers_.empty()) without_workers_.Reset();
  if (without_workers_.Advance(now) <= job_.cluster.worker_timeout_seconds) {
    copy_.Follow(hello_, now);
  } else if (copy_.called()) {
    copy_.OnLost();
    writer_.Add(kOwnLink, Lost{"it has no workers"});
  }
}

// A block must have exactly the updates that its receiver has been sent.
void ShardRoute::ServeFetches() {
  for (auto& [peer, worker] : workers_) {
    if (worker.fetches.empty() || !worker.sent || !copy_.Has(*worker.sent)) continue;
    for (const size_t block : std::exchange(worker.fetches, {})) {
      StatusOr<BlockData> data = copy_.Read(block);
      data.ok() ? outbox_.Send(peer, *std::move(data)) : outbox_.Cut(peer, Reason(data.status()));
    }
  }
}

void ShardRoute::SendBundles() {
  for (Bundle& bundle : writer_.Take()) {
    if (open_) outbox_.Send(shard_, std::move(bundle));
  }
}

void ShardRoute::SendSum() {
  StatusOr<std::optional<Bundle>> sum = aggregator_.Flush();
  failure_.Update(sum.status());
  if (!sum.ok() || !sum->has_value() || !open_) return;
  // The shard must know of every participant in a step before it aggregates any of that step.
  if (shard_ != kCoordinator &&
      std::exchange(sent_membership_, membership_.version) != membership_.version)
    writer_.Add(kOwnLink, membership_);
  SendBundles();
  outbox_.Send(shard_, std::move(*sum).value());
}

}  // namespace weir
