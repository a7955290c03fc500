#include "server/core/node.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/protocol/ending.h"

namespace weir {
namespace {

constexpr PeerId kCoordinator = 0;
constexpr uint64_t kFirstTerm = 1;
constexpr double kHistorySeconds = 1;

Status NotStarted() { return absl::FailedPreconditionError("the job has not started yet"); }

}  // namespace

Node::Node(const Job& job, int shard, uint64_t run_id, Device& device)
    : job_(job), shard_(shard), run_id_(run_id), device_(device), lobby_(job, shard) {
  if (!coordinator()) Send(kCoordinator, Hello{.shard = shard, .settings = AgreedSettings(job)});
}

void Node::Handle(const Envelope& envelope, double now) {
  if (phase_ == Phase::kEnded) return;
  if (const Status handled = Dispatch(envelope.peer, envelope.message, now); !handled.ok()) {
    Finish(handled);
  }
}

Status Node::Dispatch(PeerId peer, const Message& message, double now) {
  if (peer != kCoordinator && !lobby_.guests().contains(peer)) {
    if (const auto* hello = std::get_if<Hello>(&message)) return OnHello(peer, *hello, now);
    if (!std::holds_alternative<Lost>(message)) Refuse(peer, "it did not begin with Hello");
    return OkStatus();
  }
  if (const auto* lost = std::get_if<Lost>(&message)) {
    return OnGone(peer, Failed("lost {}: {}", lobby_.Describe(peer), lost->reason));
  }
  if (peer == kCoordinator) return OnCoordinatorMessage(message, now);
  if (const auto* end = std::get_if<End>(&message)) return OnGone(peer, Failed("{}", end->reason));
  return OnWorkerMessage(peer, message, now);
}

Status Node::OnHello(PeerId peer, const Hello& hello, double now) {
  if (const Status admitted = lobby_.Admit(peer, hello); !admitted.ok()) {
    const std::string who = hello.worker_id == 0 ? fmt::format("shard {}", hello.shard)
                                                 : "worker " + hello.identity.name;
    actions_.warnings.push_back(fmt::format("refused {}: {}", who, Reason(admitted)));
    Refuse(peer, Reason(admitted));
  } else if (run_) {
    Seat(peer);
  } else if (coordinator() && lobby_.Missing().empty()) {
    Welcome welcome{run_id_, kFirstTerm, {.number = 1}, job_.cluster.workers, lobby_.manifest()};
    for (const PeerId worker : lobby_.Workers()) {
      welcome.roster.workers.push_back(lobby_.guests().at(worker).worker_id);
    }
    return Start(std::move(welcome), now);
  }
  return OkStatus();
}

// Before the start a caller may leave and come back, and at the end it may leave once it has
// nothing more to give. In between, losing it ends the job.
Status Node::OnGone(PeerId peer, const Status& cause) {
  if (peer == kCoordinator) return cause;
  if (run_) {
    const auto seat = slots_.find(peer);
    if (seat == slots_.end()) return cause;
    const std::vector<size_t> unfinished = run_->ledger().Unfinished();
    const bool needed =
        coordinator() ? std::ranges::count(unfinished, seat->second) > 0 : !run_->pacer().frozen();
    return needed ? cause : OkStatus();
  }
  actions_.warnings.push_back(Reason(cause) + "; the job has not started and still waits");
  lobby_.Remove(peer);
  return OkStatus();
}

Status Node::OnCoordinatorMessage(const Message& message, double now) {
  if (const auto* end = std::get_if<End>(&message)) {
    Finish(OutcomeOf(*end, lobby_.Describe(kCoordinator), fmt::format("shard {}", shard_)));
    return OkStatus();
  }
  const auto* welcome = std::get_if<Welcome>(&message);
  if (welcome == nullptr || run_ || !welcome->manifest || welcome->roster.workers.empty()) {
    return Failed("{} sent a message out of turn", lobby_.Describe(kCoordinator));
  }
  WEIR_TRY(Validate(*welcome->manifest));
  return Start(*welcome, now);
}

Status Node::OnWorkerMessage(PeerId peer, const Message& message, double now) {
  const auto seat = slots_.find(peer);
  Status handled = seat == slots_.end() ? Failed("it spoke out of turn")
                                        : run_->Handle(seat->second, message, now);
  if (!handled.ok()) {
    return OnGone(peer, Within(lobby_.Describe(peer) + " broke the protocol", handled));
  }
  stall_.Reset();
  WEIR_TRY(run_->Advance());
  for (Envelope& envelope : run_->TakeOutbox()) {
    Place& place = places_[envelope.peer];
    if (place.peer) {
      Send(*place.peer, std::move(envelope.message));
    } else {
      place.missed.push_back(std::move(envelope.message));
    }
  }
  if (!coordinator()) return OkStatus();
  if (std::holds_alternative<Evaluation>(message)) {
    JobStatus evaluated = status();
    run_->ledger().DescribeEvaluation(evaluated);
    actions_.history.push_back(HistoryLine("evaluation", evaluated));
  }
  if (run_->pacer().frozen() && run_->ledger().Unfinished().empty()) phase_ = Phase::kSaving;
  return OkStatus();
}

Status Node::Start(Welcome welcome, double now) {
  WEIR_ASSIGN(Shard shard, Shard::Create(job_, *welcome.manifest, shard_, device_));
  run_id_ = welcome.run_id;
  places_.resize(welcome.roster.workers.size());
  run_.emplace(job_, std::move(welcome), std::move(shard), coordinator());
  phase_ = Phase::kRunning;
  stall_.Reset();
  for (const auto& [peer, guest] : lobby_.guests()) {
    if (guest.worker_id == 0) Send(peer, run_->welcome());
  }
  for (const PeerId peer : lobby_.Workers()) Seat(peer);
  if (coordinator()) actions_.history.push_back(HistoryLine("start", status()));
  next_history_ = now + kHistorySeconds;
  return OkStatus();
}

void Node::Seat(PeerId peer) {
  const std::vector<uint64_t>& roster = run_->welcome().roster.workers;
  const size_t slot =
      std::ranges::find(roster, lobby_.guests().at(peer).worker_id) - roster.begin();
  if (slot == roster.size()) return Refuse(peer, "the job already has all its workers");
  slots_[peer] = slot;
  places_[slot].peer = peer;
  Send(peer, run_->Admit(slot, lobby_.guests().at(peer).identity));
  for (Message& message : std::exchange(places_[slot].missed, {})) Send(peer, std::move(message));
}

void Node::Refuse(PeerId peer, const std::string& reason) {
  Send(peer, End{End::Kind::kRefused, reason});
  lobby_.Remove(peer);
}

void Node::Tick(double now) {
  if (phase_ != Phase::kWaiting && phase_ != Phase::kRunning) return;
  if (const Status in_time = CheckDeadline(stall_.Advance(now)); !in_time.ok())
    return Finish(in_time);
  if (coordinator() && run_ && now >= next_history_) {
    actions_.history.push_back(HistoryLine("progress", status()));
    next_history_ = now + kHistorySeconds;
  }
}

// Once the job runs, only the coordinator keeps time: the others hear of it, or lose it.
Status Node::CheckDeadline(double waited) const {
  if (run_ && !coordinator()) return OkStatus();
  const double limit =
      run_ ? job_.cluster.step_timeout_seconds : job_.cluster.start_timeout_seconds;
  if (waited < limit) return OkStatus();
  return Failed("gave up after waiting {} for {} (cluster.{}_timeout)", HumanSeconds(limit),
                WaitingFor(), run_ ? "step" : "start");
}

std::string Node::WaitingFor() const {
  if (!run_)
    return coordinator() ? lobby_.Missing() : lobby_.Describe(kCoordinator) + " to start the job";
  const Pacer& pacer = run_->pacer();
  std::vector<std::string> names;
  for (const size_t slot : pacer.frozen() ? run_->ledger().Unfinished() : pacer.Laggards()) {
    if (const std::optional<PeerId>& peer = places_[slot].peer)
      names.push_back(lobby_.Describe(*peer));
  }
  // Workers also stand still when another shard does, and shard 0 cannot tell the two apart.
  if (names.size() == places_.size() && job_.cluster.shards > 1)
    return Join(names) + ", or a shard for which they wait";
  return Join(names);
}

void Node::Finish(const Status& outcome) {
  if (phase_ == Phase::kEnded) return;
  if (coordinator() && run_) actions_.history.push_back(HistoryLine("end", Summary(outcome)));
  phase_ = Phase::kEnded;
  outcome_ = outcome;
  const End end = EndFor(outcome, job_.cluster.DescribeShard(shard_));
  if (!coordinator()) Send(kCoordinator, end);
  for (const auto& [peer, guest] : lobby_.guests()) Send(peer, end);
}

JobStatus Node::status() const {
  JobStatus status{.name = job_.name, .state = run_ ? "running" : "waiting"};
  status.mode = NameOf(job_.consistency.mode);
  status.shard = shard_;
  if (run_) {
    run_->ledger().Describe(status);
    return status;
  }
  status.waiting_for = WaitingFor();
  for (const PeerId peer : lobby_.Workers()) {
    status.workers.push_back(ToWorkerStatus(lobby_.guests().at(peer).identity));
  }
  return status;
}

JobStatus Node::Summary(const Status& outcome) const {
  JobStatus summary = status();
  summary.state = outcome.ok() ? "finished" : absl::IsCancelled(outcome) ? "stopped" : "failed";
  summary.stop_reason = outcome.ok() ? "completed" : Reason(outcome);
  summary.waiting_for.clear();
  summary.seconds_left.reset();
  return summary;
}

TrainingMeasures Node::Measures() const {
  TrainingMeasures measures =
      run_ ? run_->ledger().Measures() : TrainingMeasures{.seconds = TimeSplit()};
  if (run_) measures.release = run_->release_stats();
  if (!coordinator()) measures.seconds.reset();
  return measures;
}

StatusOr<Description> Node::Describe() const {
  if (!run_) return NotStarted();
  return Description{run_id_, *run_->welcome().manifest, job_.cluster.servers, shard_};
}

StatusOr<BlockData> Node::ReadBlock(uint64_t run_id, size_t block) {
  if (!run_) return NotStarted();
  if (run_id != run_id_) return Failed("shard {} serves another run", shard_);
  return run_->ReadBlock(block);
}

}  // namespace weir
