#include "server/node/node.h"

#include "common/protocol/ending.h"
#include "common/protocol/negotiation.h"

namespace weir {
namespace {

constexpr double kProbeSeconds = 1;
constexpr size_t kMostRefused = 4096;

Status NotStarted() { return absl::FailedPreconditionError("the job has not started yet"); }

bool ForCoordinatorAlone(const Message& message) {
  return std::holds_alternative<JoinRequest>(message) || std::holds_alternative<Report>(message) ||
         std::holds_alternative<Evaluation>(message) ||
         std::holds_alternative<BatchRequest>(message);
}

// A worker exits at kUnfit. One that has joined a run may hold the only copy of the weights, and
// this server may be the one with the wrong job, so that worker gets kRefused and keeps calling.
End Refusal(const Hello& hello, const Status& reason) {
  const bool unfit =
      CauseOf(reason) == Cause::kMissingFeature && !hello.from_shard && hello.run_id == 0;
  return MakeEnd(unfit ? End::Kind::kUnfit : End::Kind::kRefused, reason);
}

// Returns how the link ends if this message ends it, and otherwise nothing.
std::optional<End> LinkEnd(const Message& message) {
  if (const auto* lost = std::get_if<Lost>(&message)) return End{End::Kind::kFailed, lost->reason};
  const auto* end = std::get_if<End>(&message);
  return end != nullptr ? std::optional(*end) : std::nullopt;
}

}  // namespace

Node::Node(const Job& job, int shard, IdGenerator ids, CpuDevice& device, OutputState output_state)
    : job_(job),
      index_(shard),
      own_hello_(HelloFor(job)),
      ids_(ids),
      shard_(job, shard, device, ids_, from_shard_) {
  if (shard == 0)
    coordinator_.emplace(job, std::move(output_state), ids_, from_coordinator_,
                         [this] { return shard_.Measures(); });
}

void Node::Handle(const Envelope& envelope, double now) {
  if (outcome_) return;
  const auto& [peer, message, arrived] = envelope;
  if (std::cmp_equal(peer, index_)) {
    OnProbeAnswer(message);
    if (outcome_) return;
  } else if (shard_.tables().IsCopyLink(peer)) {
    shard_.OnCopyHolder(message);
  } else if (peer == kCoordinator) {
    shard_.OnCoordinator(message);
  } else {
    relayed_.IsRelay(peer) ? OnRelay(peer, message, now) : OnCaller(peer, message, now);
    if (outcome_) return Finish(*outcome_, /*job_ended=*/false);
  }
  RunUntilIdle(now);
}

Outbox Node::TakeOutbox() {
  Outbox taken = std::exchange(outbox_, {});
  relayed_.Pack(taken.messages);
  return taken;
}

void Node::OnCaller(PeerId peer, const Message& message, double now) {
  if (connections_.contains(peer)) {
    OnConnection(peer, message, now);
  } else if (const auto* hello = std::get_if<Hello>(&message)) {
    OnHello(peer, *hello);
  } else if (!EndsLink(message)) {
    outbox_.Send(peer, End{End::Kind::kBusy, "it did not begin with Hello"});
  }
}

void Node::OnRelay(PeerId relay, const Message& message, double now) {
  std::optional<End> end = LinkEnd(message);
  if (!end) {
    const auto* bundle = std::get_if<Bundle>(&message);
    const std::vector<Envelope> envelopes =
        bundle != nullptr ? relayed_.Unpack(relay, *bundle) : std::vector<Envelope>();
    if (bundle != nullptr && !bundle->summed) {
      for (const Envelope& each : envelopes) {
        if (!outcome_ && each.peer != RelayedLinks::kClosed) OnCaller(each.peer, each.message, now);
      }
      return;
    }
    const Status handled = bundle != nullptr ? OnSum(envelopes, bundle->payload, now)
                                             : Failed("it sent a message outside a bundle");
    if (handled.ok()) return;
    end = End{End::Kind::kFailed, "it broke the protocol: " + Reason(handled)};
    outbox_.Cut(relay, end->reason);
  }
  for (const PeerId peer : relayed_.Close(relay))
    Drop(peer, {End::Kind::kFailed, "its relay has gone: " + end->reason});
}

Status Node::OnSum(std::span<const Envelope> pushes, const Payload& sum, double now) {
  const auto is_push = [](const Envelope& each) {
    return std::holds_alternative<Push>(each.message);
  };
  if (!std::ranges::all_of(pushes, is_push)) return Failed("it summed a message that is no push");
  WEIR_TRY(shard_.HandleSum(pushes, sum));
  for (const Envelope& push : pushes) {
    if (coordinator_ && connections_.contains(push.peer))
      coordinator_->Handle(push.peer, push.message, now);
  }
  return OkStatus();
}

// When a new process takes over a shard's address, peers keep their open links to the old process,
// and the new one waits for them forever. Each shard therefore calls its own address, and exits if
// another process answers. It calls more often while nobody trains.
void Node::Probe(double now) {
  const double pause = shard_.in_use() ? job_.cluster.worker_timeout_seconds : kProbeSeconds;
  if (probing_ || now < probed_ + pause || std::ssize(job_.cluster.servers) <= index_) return;
  probing_ = true;
  probed_ = now;
  outbox_.Send(index_, Hello{.id = ids_.id(),
                             .from_shard = true,
                             .probe = true,
                             .shard = index_,
                             .settings = own_hello_.settings});
}

void Node::OnProbeAnswer(const Message& message) {
  const auto* end = std::get_if<End>(&message);
  if (end != nullptr && end->kind == End::Kind::kLeaving)
    return Finish(Replaced(index_), /*job_ended=*/false);
  if (end != nullptr) outbox_.Cut(index_, "it has answered");
  probing_ = probing_ && !std::holds_alternative<Lost>(message);
}

Status Node::CheckCaller(const Hello& hello) const {
  WEIR_TRY(CheckSupport(hello, own_hello_));
  if (const auto difference = FirstDifference(hello, own_hello_))
    return Invalid("its job differs: {}", *difference);
  if (hello.from_shard) {
    if (index_ != 0)
      return Invalid("it called shard {} for shard 0; check cluster.servers", index_);
    if (hello.shard < 1 || hello.shard >= job_.cluster.shards)
      return Invalid("the job has no place for shard {}", hello.shard);
  } else if (hello.shard != index_) {
    return Invalid("it called shard {} for shard {}; check the order of cluster.servers", index_,
                   hello.shard);
  }
  const std::optional<RunInfo>& run_info = shard_.run_info();
  if (hello.run_id != 0 && run_info && hello.run_id != run_info->run_id) return OfAnotherRun();
  return OkStatus();
}

void Node::OnHello(PeerId peer, const Hello& hello) {
  if (hello.probe) {
    const bool other =
        hello.id != ids_.id() && hello.shard == index_ && hello.settings == own_hello_.settings;
    return outbox_.Send(peer, End{other ? End::Kind::kLeaving : End::Kind::kBusy});
  }
  if (hello.owns_rows) return OnRowOwner(peer, hello);
  StatusOr<bool> accepted = true;
  if (const Status fits = CheckCaller(hello); !fits.ok()) accepted = fits;
  if (!hello.identity.relay.empty() && !RelayedLinks::IsRelayed(peer))
    accepted = Invalid("--relay has the address of shard {}, and not of a `weir relay`", index_);
  const auto earlier = std::ranges::find_if(connections_, [&](const auto& entry) {
    return entry.second.id == hello.id && !entry.second.owns_rows;
  });
  if (accepted.ok() && earlier != connections_.end()) {
    outbox_.Cut(earlier->first, "it has called again");
    Drop(earlier->first, {End::Kind::kFailed, "it has called again"});
  }
  if (accepted.ok() && hello.from_relay && !RelayedLinks::IsRelayed(peer)) {
    relayed_.Open(peer);
    return outbox_.Send(peer, Bundle());
  }
  if (accepted.ok() && coordinator_ && !hello.from_relay)
    accepted = coordinator_->AcceptCaller(peer, hello);
  if (!accepted.ok()) {
    const std::string who = hello.from_shard
                                ? fmt::format("shard {}", hello.shard)
                                : (hello.from_relay ? "relay " : "worker ") + hello.identity.name;
    if (refused_.size() > kMostRefused) refused_.clear();
    if (refused_.insert(hello.id).second)
      outbox_.Warn(fmt::format("refused {}: {}", who, Reason(accepted.status())));
    if (coordinator_ && coordinator_->bootstrap().MustYieldTo(hello)) {
      outcome_ = WithCause(CauseOf(accepted.status()),
                           Invalid("{} has the state of a run that this shard 0 does not fit: {}; "
                                   "start it with that run's "
                                   "job, or end that run's daemons",
                                   who, Reason(accepted.status())));
    }
    outbox_.Send(peer, Refusal(hello, accepted.status()));
  } else if (*accepted) {
    connections_[peer] = {hello.id, hello.from_shard};
    if (!hello.from_shard) shard_.OnWorker(peer, hello);
  }
}

// The coordinator has checked the caller's job. A caller that is early or out of date calls again.
void Node::OnRowOwner(PeerId peer, const Hello& hello) {
  const std::optional<RunInfo>& run_info = shard_.run_info();
  const int previous = (index_ + job_.cluster.shards - 1) % job_.cluster.shards;
  if (run_info && run_info->run_id == hello.run_id && hello.shard == previous &&
      shard_.tables().AcceptOwner(peer, hello)) {
    connections_[peer] = {hello.id, /*shard=*/true, /*owns_rows=*/true};
  } else {
    outbox_.Send(peer, End{End::Kind::kBusy, "it keeps no copy for the caller"});
  }
}

void Node::OnConnection(PeerId peer, const Message& message, double now) {
  if (const std::optional<End> end = LinkEnd(message)) return Drop(peer, *end);
  const Connection& connection = connections_.at(peer);
  const bool for_shard = !connection.shard && !ForCoordinatorAlone(message);
  const Status handled = connection.owns_rows ? shard_.tables().HandleOwner(peer, message)
                         : for_shard          ? shard_.Handle(peer, message)
                                              : OkStatus();
  if (!handled.ok()) {
    return from_shard_.Send(peer,
                            End{End::Kind::kFailed, "it broke the protocol: " + Reason(handled)});
  }
  if (coordinator_) coordinator_->Handle(peer, message, now);
}

void Node::Drop(PeerId peer, const End& how) {
  if (connections_.erase(peer) == 0) return;
  shard_.OnGone(peer);
  if (coordinator_) coordinator_->OnGone(peer, how);
}

void Node::Tick(double now) {
  if (outcome_) return;
  Probe(now);
  shard_.Tick(now);
  if (coordinator_) coordinator_->Tick(now);
  RunUntilIdle(now);
}

// Passes messages between the coordinator and the shard until neither has any more. The
// coordinator's go first, so that a membership is sent before the updates that depend on it.
void Node::RunUntilIdle(double now) {
  for (bool busy = true; busy;) {
    if (coordinator_) coordinator_->Advance(now);
    busy = Route(from_coordinator_, now);
    shard_.Advance(now);
    busy = (Route(from_shard_, now) || busy) && !shard_.outcome();
  }
  if (coordinator_ && coordinator_->outcome()) {
    Finish(*coordinator_->outcome(), coordinator_->job_ended());
  } else if (const std::optional<Status>& outcome = shard_.outcome()) {
    Finish(*outcome, shard_.job_ended() || IsDivergence(*outcome));
  }
}

bool Node::Route(Outbox& from, double now) {
  Outbox taken = std::exchange(from, {});
  std::ranges::move(taken.notes, std::back_inserter(outbox_.notes));
  std::ranges::move(taken.history, std::back_inserter(outbox_.history));
  if (outbox_.messages.empty()) outbox_.messages.reserve(taken.messages.size());
  for (auto& [peer, message, arrived] : taken.messages) {
    if (peer != kCoordinator || !coordinator_) {
      if (auto* update = std::get_if<Update>(&message); update != nullptr && coordinator_)
        coordinator_->AddToUpdate(peer, *update, now);
      if (const std::optional<End> end = LinkEnd(message)) Drop(peer, *end);
      outbox_.Send(peer, std::move(message));
    } else if (&from == &from_coordinator_) {
      shard_.OnCoordinator(message);
    } else if (const auto* hello = std::get_if<Hello>(&message)) {
      Require(coordinator_->AcceptCaller(peer, *hello).value_or(false),
              "the coordinator takes its own shard");
    } else {
      coordinator_->Handle(peer, message, now);
    }
  }
  return !taken.messages.empty();
}

void Node::Finish(Status outcome, bool job_ended) {
  if (coordinator_ && coordinator_->started() && !IsReplacement(outcome))
    outbox_.history.push_back({"end", HistoryLine("end", coordinator_->Summary(outcome))});
  if (!coordinator_) outbox_.Send(kCoordinator, LeaveMessage(outcome));
  const End end = job_ended ? JobEnd(outcome) : End{End::Kind::kBusy, ""};
  for (const PeerId relay : relayed_.relays()) outbox_.Send(relay, end);  // which passes it on
  for (const auto& [peer, connection] : connections_) {
    if (!RelayedLinks::IsRelayed(peer)) outbox_.Send(peer, end);
  }
  outcome_ = std::move(outcome);
}

JobStatus Node::status() const {
  const Publisher* publisher = shard_.publisher();
  JobStatus status = coordinator_ ? coordinator_->status()
                                  : JobStatus{.name = job_.name,
                                              .state = publisher != nullptr ? "running" : "waiting",
                                              .waiting_for = shard_.WaitingFor(),
                                              .mode = std::string(NameOf(job_.consistency.mode)),
                                              .shard = index_};
  if (publisher != nullptr) {
    status.aggregate_seconds = publisher->shard().aggregate_seconds();
    status.publish_seconds = publisher->shard().publish_seconds();
  }
  return status;
}

TrainingMeasures Node::Measures() const {
  TrainingMeasures measures = shard_.Measures();
  if (!coordinator_) return measures;
  measures.seconds = coordinator_->seconds();
  if (const Logged logged = coordinator_->logged(); logged.contains("loss"))
    measures.loss = logged.at("loss");
  return measures;
}

StatusOr<Description> Node::Describe() const {
  const std::optional<RunInfo>& run_info = shard_.run_info();
  if (!run_info) return NotStarted();
  return Description{run_info->run_id, run_info->manifest.value(), job_.cluster.servers, index_};
}

StatusOr<Payload> Node::ReadBlock(uint64_t run_id, size_t block) {
  if (!shard_.run_info()) return NotStarted();
  if (run_id != shard_.run_info()->run_id) return Failed("shard {} serves another run", index_);
  return shard_.ReadWeights(block);
}

}  // namespace weir
