#include "server/coordinator/coordinator.h"

#include "common/protocol/ending.h"

namespace weir {
namespace {

constexpr int64_t kNamedSkips = 20;  // after which only the count grows

}  // namespace

Coordinator::Coordinator(const Job& job, Past past, Terms& terms, Outbox& outbox,
                         std::function<TrainingMeasures()> own)
    : job_(job),
      terms_(terms),
      outbox_(outbox),
      own_(std::move(own)),
      founder_(job, std::move(past), terms, outbox),
      fleet_(job),
      crew_(job) {
  if (job.compression.automatic) governor_.emplace(job);
}

StatusOr<bool> Coordinator::Admit(PeerId peer, const Hello& hello) {
  WEIR_ASSIGN(const bool other_manifest, founder_.Vet(hello));
  for (const auto& [earlier, worker] : crew_.workers()) {
    if (other_manifest)
      outbox_.Send(earlier,
                   End{End::Kind::kRefused, "its model or data differs from the running job's"});
  }
  changed_ = true;
  if (dealer_ && (hello.memory.roster.version.term > roster_.version.term ||
                  hello.memory.era > founder_.charter().era)) {
    outcome_ = Replaced(0);
    return false;
  }
  founder_.Learn(hello);
  fleet_.LearnTerms(hello.memory.roster.terms);
  if (hello.from_shard) {
    if (!fleet_.Admit(peer, hello, founder_.memory().era, outbox_)) return false;
    if (dealer_) dealer_->RemoveAll();  // in case it has taken another's place
  } else {
    crew_.Add(peer, hello);
    if (awaits_callers_ || !dealer_) called_.insert(hello.id);
    if (dealer_ && !first_seats_) Event("join", Describe(hello.identity));
  }
  if (founder_.charter().era == 0) return true;
  outbox_.Send(peer, roster_);
  SendCharter(peer, hello.from_shard, Charter::Origin::kReplicas);
  return true;
}

void Coordinator::SendCharter(PeerId peer, bool shard, Charter::Origin origin) {
  const Charter& own = founder_.charter();
  outbox_.Send(peer, Charter{own.run_id, own.era, own.planned_workers, origin,
                             first_seats_ ? own.checkpoint : 0, own.optimizer_steps,
                             shard ? own.manifest : std::nullopt});
}

void Coordinator::OnGone(PeerId peer, const End& how) {
  changed_ = true;
  const bool diverged = how.kind == End::Kind::kDiverged;
  const auto announce = [&](const std::string& who, const WorkerStatus* gone = nullptr) {
    const std::string text =
        how.kind == End::Kind::kFailed
            ? fmt::format("lost {}: {}", who, how.reason)
            : fmt::format("{} left: {}", who, diverged ? "its numbers are not finite" : how.reason);
    outbox_.Warn(text);
    Event("leave", text, gone);
  };
  if (const std::optional<int> shard = fleet_.Remove(peer)) {
    announce(job_.cluster.DescribeShard(*shard));
    if (dealer_) dealer_->RemoveAll();
    if (diverged) EndJob(Failed("{}", how.reason));
  } else if (const Crew::Worker* worker = crew_.Find(peer)) {
    if (dealer_) dealer_->Remove(worker->id);
    if (lender_) lender_->Remove(worker->id);
    ledger_.Forget(worker->id);
    const WorkerStatus gone = ToWorkerStatus(*worker, "");
    announce(Describe(worker->identity), &gone);
    crew_.Remove(peer);
    if (crew_.size() == 0) founder_.ForgetManifest();
    if (crew_.size() == 0 && diverged) EndJob(Failed("{}", how.reason));
  }
}

void Coordinator::Handle(PeerId peer, const Message& message, double now) {
  changed_ =
      changed_ || !(std::holds_alternative<Push>(message) || std::holds_alternative<Ask>(message));
  if (std::holds_alternative<Fetch>(message) || std::holds_alternative<BlockData>(message)) {
    if (!dealer_ || dealer_->empty()) Progress();
  }
  if (Crew::Worker* worker = crew_.Find(peer)) {
    OnWorker(peer, *worker, message, now);
  } else if (const std::optional<int> shard = fleet_.ShardOf(peer)) {
    OnShard(*shard, peer, message);
  }
}

void Coordinator::OnWorker(PeerId peer, Crew::Worker& worker, const Message& message, double now) {
  if (const auto* standby = std::get_if<Standby>(&message)) {
    if (dealer_ && standby->ticket > worker.spent) dealer_->Remove(worker.id, standby->done);
    worker.standby = *standby;
    one_has_closed_ = one_has_closed_ || standby->closed;
    worker.step_seconds = standby->step_seconds;
    if (dealer_ && !first_seats_) ledger_.RecordSeconds(standby->train_seconds, now);
  }
  if (!dealer_) return;
  const auto* push = std::get_if<Push>(&message);
  const bool counted = push != nullptr && dealer_->Record(worker.id, *push);
  if (lender_) OnScript(*lender_, peer, worker, message, counted);
  if (counted) {
    Progress();
    worker.timer.Reset();
    ledger_.Record(*push, now);
    if (governor_) Govern(*governor_, *push, now);
    if (push->trained()) {
      worker.step_seconds = push->seconds;
      founder_.NoteTraining();
      unsaved_ = true;
    }
    if (push->skipped && ledger_.totals().skipped_steps <= kNamedSkips) {
      outbox_.Warn(Describe(worker.identity) +
                   " skipped a step whose loss or gradient is not finite");
      Event("skip", Describe(worker.identity));
    }
  } else if (const auto* report = std::get_if<Report>(&message)) {
    if (dealer_->Find(worker.id) != nullptr || ending_) Progress();
    worker.timer.Reset();
    ledger_.Record(worker.id, std::exchange(worker.report, *report), *report, now);
  } else if (const auto* evaluation = std::get_if<Evaluation>(&message)) {
    ledger_.Record(evaluation->scores);
    if (ending_ && evaluation->mark == ending_->mark.id) Judge(*ending_, evaluation->scores);
    JobStatus evaluated = status();
    if (evaluation->mark == 0)
      DescribePosition(dealer_->plan(), std::max<int64_t>(evaluation->position, 0), evaluated);
    outbox_.history.push_back(HistoryLine("evaluation", evaluated));
  }
}

void Coordinator::Govern(Governor& governor, const Push& push, double now) {
  governor.Record(push, dealer_.value().size(), now);
  if (!governor.overwhelmed() || std::exchange(told_overwhelmed_, true)) return;
  outbox_.Warn(
      fmt::format("sending and coding slow the job even at compression.max_ratio, {:g}; raise that "
                  "or the batch size",
                  job_.compression.max_ratio));
}

void Coordinator::OnShard(int shard, PeerId peer, const Message& message) {
  if (const auto* standing = std::get_if<Standing>(&message)) {
    if (standing->era != founder_.charter().era) return;
    const bool recovered = dealer_ && standing->term > fleet_.places()[shard].highest_term &&
                           standing->term != standing->era;
    fleet_.Record(shard, *standing);
    if (recovered) Event("recovery", job_.cluster.DescribeShard(shard));
    if (gatherer_ && standing->mark == gatherer_->mark().id)
      gatherer_->OnHeld(shard, peer, *standing);
  } else if (const auto* data = std::get_if<BlockData>(&message)) {
    if (gatherer_ && gatherer_->OnData(shard, *data)) disk_silence_.Reset();
  } else if (const auto* fetch = std::get_if<Fetch>(&message)) {
    StatusOr<BlockData> read = founder_.Read(*fetch);
    if (!read.ok()) return EndJob(read.status());
    if (fetch->tag == founder_.charter().era) outbox_.Send(peer, *std::move(read));
  } else if (std::holds_alternative<Wait>(message)) {
    Progress();
  }
}

void Coordinator::Complete(PeerId peer, Update& update, double now) {
  const Crew::Worker* worker = crew_.Find(peer);
  if (!dealer_ || worker == nullptr) return;
  update.leases = dealer_->Deal(worker->id, update);
  update.position = lender_ ? lender_->position() : dealer_->position();
  if (lender_) update.course = lender_->course();
  if (governor_) update.ratio = governor_->ratio();
  if (now >= totals_sent_ + 1 && ledger_.totals().train_seconds > 0) totals_sent_ = now;
  if (now == totals_sent_) update.totals = ledger_.totals();
}

void Coordinator::Advance(double now) {
  if (outcome_ ||
      !(std::exchange(changed_, false) || (dealer_ && (dealer_->settled() || StepsDue(*dealer_)))))
    return;
  if (const Status begun = Begin(now); !begun.ok()) return EndJob(begun);
  if (founder_.charter().era == 0) {
    // Daemons with the state of a run must not be told that it is over.
    if (stop_ && !founder_.heard_of_run() && !(founder_.past().survivors && awaits_callers_))
      EndJob(OkStatus());
    return;
  }
  if (!dealer_ && fleet_.places()[0].standing.term != 0) StartDealing(now);
  if (dealer_) {
    AdvanceCheckpoint(*dealer_, now);
    AdvanceEnding(*dealer_, now);
    if (fleet_.serving() && !ending_ && !stop_)
      crew_.Seat(*dealer_, fleet_.HighestTerms(), LeastSeats());
    if (first_seats_ && !dealer_->empty()) first_seats_ = false;
    if (lender_) Lend(*lender_);
  }
  AdvanceFarewells(now);
  if (!outcome_) PublishRoster(now);
}

// Every shard has its say first, because any of them may know of a later era.
Status Coordinator::Begin(double now) {
  const Charter& charter = founder_.charter();
  if (!fleet_.linked() || !charter.manifest) return OkStatus();
  if (founder_.heard_of_run()) {
    if (!founder_.knows_model()) return OkStatus();
    founder_.Adopt();
    age_.Reset();
    awaits_callers_ = true;
  } else {
    if (charter.era != 0) PublishRoster(now);  // a worker that has just come may have the weights
    const auto stranded = [&](const Fleet::Place& place) {
      return place.standing.stranded == roster_.version;
    };
    const bool may_call = founder_.past().survivors && awaits_callers_;
    const bool due = charter.era == 0 ? crew_.size() >= job_.cluster.workers && !may_call && !stop_
                                      : std::ranges::any_of(fleet_.places(), stranded) &&
                                            (stop_ || crew_.size() >= job_.cluster.min_workers);
    if (!due) return OkStatus();
    WEIR_ASSIGN(const bool founded, founder_.Found(std::ranges::max(fleet_.HighestTerms()), now));
    if (!founded) return OkStatus();
  }
  first_seats_ = charter.origin != Charter::Origin::kReplicas;
  dealer_.reset();
  lender_.reset();
  gatherer_.reset();
  ending_.reset();
  out_of_patience_ = false;
  fleet_.BeginEra();
  PublishRoster(now);
  for (const Fleet::Place& place : fleet_.places())
    SendCharter(place.peer.value_or(0), /*shard=*/true, charter.origin);
  for (const auto& [peer, worker] : crew_.workers())
    SendCharter(peer, /*shard=*/false, charter.origin);
  return OkStatus();
}

void Coordinator::StartDealing(double now) {
  const Memory& memory = founder_.memory();
  const Charter::Origin origin = founder_.charter().origin;
  const Dealer& dealer = dealer_.emplace(job_, founder_.charter().manifest.value(),
                                         job_.scripted ? 0 : memory.position);
  if (job_.scripted) lender_.emplace(job_, memory.position, memory.course);
  if (job_.training.early_stopping && !referee_) {
    const std::optional<KeptModel>& best = founder_.past().best;
    const bool own = best && founder_.continues() && best->run_id == founder_.charter().run_id;
    referee_.emplace(*job_.training.early_stopping,
                     own ? std::optional(best->evaluation) : std::nullopt);
  }
  ledger_ = Ledger(memory.totals);
  started_ = true;
  unsaved_ = origin == Charter::Origin::kReplicas;
  if (origin == Charter::Origin::kCheckpoint) saved_position_ = memory.position;
  next_checkpoint_ = now + job_.checkpoint.every_seconds;
  checkpoint_step_ = StepReached(dealer);
  if (origin == Charter::Origin::kReplicas) return Event("recovery", job_.cluster.DescribeShard(0));
  Event(origin == Charter::Origin::kSeed ? "start" : "resume");
}

// The first workers of an era begin together, so that a sync job is the same in every run.
int64_t Coordinator::LeastSeats() const {
  const ClusterSpec& cluster = job_.cluster;
  if (!first_seats_ || waited_ > cluster.step_timeout_seconds) return cluster.min_workers;
  return std::clamp<int64_t>(crew_.size(), cluster.min_workers, cluster.workers);
}

// In the order of their first arrival, so that a script's rank outlives a link. Shards that recover
// also wait for the last coordinator's workers, until those have had their time.
std::vector<uint64_t> Coordinator::Members() const {
  std::vector<uint64_t> members;
  std::set<uint64_t> unplaced;
  for (const auto& [peer, worker] : crew_.workers()) unplaced.insert(worker.id);
  const bool awaits = awaits_callers_ && founder_.charter().origin == Charter::Origin::kReplicas;
  for (const uint64_t worker : founder_.memory().roster.workers) {
    if (unplaced.erase(worker) > 0 || (awaits && !called_.contains(worker)))
      members.push_back(worker);
  }
  for (const auto& [peer, worker] : crew_.workers()) {
    if (unplaced.contains(worker.id)) members.push_back(worker.id);
  }
  return members;
}

void Coordinator::PublishRoster(double now) {
  Roster next{.version = roster_.version,
              .workers = Members(),
              .terms = fleet_.HighestTerms(),
              .saved = founder_.saved(),
              .evaluator = Evaluator()};
  if (job_.scripted) next.leader = Leader(next.workers);
  const Roster& remembered = founder_.memory().roster;
  if (dealer_) next.seats = dealer_->seats();
  if (gatherer_) next.mark = gatherer_->mark();
  if (ending_) next.mark = ending_->mark;
  if (next.version.term == 0 || next.version.term < remembered.version.term)
    next.version.term = terms_.Above(remembered.version.term, now);
  if (next == roster_) return;
  ++next.version.number;
  roster_ = std::move(next);
  for (const auto& [peer, worker] : crew_.workers()) outbox_.Send(peer, roster_);
  for (const Fleet::Place& place : fleet_.places()) {
    if (place.peer) outbox_.Send(*place.peer, roster_);
  }
}

void Coordinator::Tick(double now) {
  if (outcome_) return;
  changed_ = true;
  // The first caller may need one timeout to notice the loss, and a worker calls only between
  // steps.
  const double timeouts = founder_.charter().era == 0 ? 2 : 1;
  const double limit = timeouts * job_.cluster.worker_timeout_seconds + crew_.LongestStep();
  awaits_callers_ = awaits_callers_ &&
                    age_.Advance(now) < std::min(limit, job_.cluster.start_timeout_seconds / 2);
  if (dealer_) {
    for (const Crew::Worker* worker : crew_.UnseatSlow(*dealer_, now)) {
      const std::string text = fmt::format(
          "going on without {}, which has held the job up for {} (cluster.step_timeout)",
          Describe(worker->identity), HumanSeconds(job_.cluster.step_timeout_seconds));
      outbox_.Warn(text);
      Event("idle", text);
    }
  }
  if (lender_) Recall(*lender_, now);
  WatchDisk(now);
  KeepTime(now);
}

void Coordinator::EndJob(const Status& outcome) {
  if (outcome_) return;
  outcome_ = outcome;
  job_ended_ = true;
}

}  // namespace weir
