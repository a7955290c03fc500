// What the coordinator tells people, and its deadline.
#include "server/coordinator/coordinator.h"

namespace weir {
namespace {

constexpr double kHistorySeconds = 1;
// A job with seats is only said to wait after this long without a push.
constexpr double kLongStepSeconds = 5;

std::string Names(const std::vector<const Crew::Worker*>& workers) {
  std::vector<std::string> names;
  names.reserve(workers.size());
  for (const Crew::Worker* worker : workers) names.push_back(Describe(worker->identity));
  return Join(names);
}

}  // namespace

void Coordinator::KeepTime(double now) {
  last_tick_ = now;
  waited_ = patience_.Advance(now);
  const bool training = dealer_ && (!dealer_->empty() || ending_);
  if (NobodyWaits()) patience_.Postpone();
  const ClusterSpec& cluster = job_.cluster;
  if (now >= next_word_) {
    next_word_ = now + kHistorySeconds;
    if (dealer_) {
      JobStatus progress = status();
      progress.staleness = ledger_.TakeStaleness();
      outbox_.history.push_back(HistoryLine("progress", progress));
    }
    if (!training || waited_ > kLongStepSeconds) {
      const Wait word{WaitingFor(), advanced_};
      for (const auto& [peer, worker] : crew_.workers()) outbox_.Send(peer, word);
      for (const Fleet::Place& place : fleet_.places()) {
        if (place.peer) outbox_.Send(*place.peer, word);
      }
    }
    advanced_ = false;
  }
  if (waited_ < (training ? std::min(kLongStepSeconds, cluster.step_timeout_seconds) : 1)) return;
  const std::string whom = WaitingFor();
  if (const std::optional<std::string> note = patience_.Note(whom)) outbox_.Tell(*note);
  const Status in_time =
      training ? patience_.Check(cluster.step_timeout_seconds + cluster.start_timeout_seconds, whom,
                                 "cluster.step_timeout and start_timeout")
               : patience_.Check(cluster.start_timeout_seconds, whom);
  if (in_time.ok()) return;
  if (!one_has_closed_ || stop_ || ending_ || !fleet_.serving()) return EndJob(in_time);
  // Those that have closed get their model, and the others can resume.
  outbox_.Warn(Reason(in_time));
  Stop(Reason(in_time));
  patience_.Postpone();
}

std::string Coordinator::WaitingForShards() const {
  if (founder_.heard_of_run() && !founder_.knows_model())
    return "a worker with the job's weights, as there is no checkpoint";
  std::vector<std::string> parts = fleet_.Missing();
  const ClusterSpec& cluster = job_.cluster;
  if (founder_.charter().era == 0) {
    const int64_t wanted = founder_.heard_of_run() ? 1 : cluster.workers;
    if (crew_.size() < wanted)
      parts.push_back(fmt::format("{} of {} workers", wanted - crew_.size(), wanted));
    return parts.empty() ? "daemons that may have outlived the last shard 0" : Join(parts);
  }
  for (int shard = 0; shard < cluster.shards; ++shard) {
    const Fleet::Place& place = fleet_.places()[shard];
    if (!place.peer || place.standing.term != 0) continue;
    const std::string name = cluster.DescribeShard(shard);
    if (!place.standing.stranded) {
      parts.push_back(name + " to get its weights");
    } else {
      parts.push_back(crew_.size() < cluster.min_workers
                          ? "workers, since " + name + " has lost its weights"
                          : "a worker with the weights of " + name + ", as there is no checkpoint");
    }
  }
  return Join(parts);
}

std::string Coordinator::WaitingFor() const {
  if (!dealer_ || !fleet_.serving()) return WaitingForShards();
  std::vector<const Crew::Worker*> workers;
  const auto pick = [&](const auto& wanted) {
    for (const auto& [peer, worker] : crew_.workers()) {
      if (wanted(worker)) workers.push_back(&worker);
    }
  };
  if (ending_) {
    workers = Unfinished();
    if (workers.empty())
      pick([&](const Crew::Worker& worker) { return worker.id == roster_.evaluator; });
    if (!workers.empty()) return Names(workers) + (ending_->pause ? " to validate" : " to finish");
    return ending_->checkpoint ? "the model to be written in " + job_.output
                               : "the last checkpoint";
  }
  if (!dealer_->empty()) {
    const std::vector<uint64_t> laggards = dealer_->Laggards();
    pick([&](const Crew::Worker& worker) { return std::ranges::count(laggards, worker.id) > 0; });
    // Workers also stand still when another shard does, and shard 0 cannot tell the two apart.
    const bool unsure = workers.size() == dealer_->size() && job_.cluster.shards > 1;
    return Names(workers) + (unsure ? ", or a shard for which they wait" : "");
  }
  if (one_has_closed_) pick([](const Crew::Worker& worker) { return !worker.standby.closed; });
  if (!workers.empty()) return Names(workers) + " to close";
  const int64_t least = job_.cluster.min_workers;
  if (crew_.size() < least)
    return fmt::format("{} of at least {} workers", least - crew_.size(), least);
  const std::vector<uint64_t> terms = fleet_.HighestTerms();
  pick([&](const Crew::Worker& worker) { return worker.standby.terms != terms; });
  if (workers.empty() && lender_) return "the scripts to go on";
  return (workers.empty() ? "the workers" : Names(workers)) + " to catch up with every shard";
}

JobStatus Coordinator::status() const {
  JobStatus status{.name = job_.name, .state = dealer_ ? "running" : "waiting"};
  status.mode = NameOf(job_.consistency.mode);
  status.exchange = NameOf(job_.cluster.exchange);
  const std::vector<uint64_t> terms = fleet_.HighestTerms();
  for (const auto& [peer, worker] : crew_.workers()) {
    const bool seated = dealer_ && dealer_->Find(worker.id) != nullptr;
    status.workers.push_back(ToWorkerStatus(worker, seated                          ? "training"
                                                    : worker.standby.closed         ? "closed"
                                                    : worker.standby.terms == terms ? "idle"
                                                                                    : "joining"));
  }
  if (!dealer_ || (dealer_->empty() && !ending_) || waited_ > kLongStepSeconds)
    status.waiting_for = WaitingFor();
  if (!dealer_) return status;
  status.parameters = founder_.charter().manifest.value().parameters();
  status.train_loss = own_().loss;
  if (governor_) status.auto_ratio = governor_->settled_ratio();
  status.checkpoint_samples = saved_position_;
  status.failed_checkpoints = failed_checkpoints_;
  lender_ ? DescribeProgress(lender_->course(), status)
          : DescribeProgress(dealer_->plan(), dealer_->done_samples(), status);
  if (const std::optional<Evaluation> best = referee_ ? referee_->kept() : std::nullopt)
    status.best_step = dealer_->plan().StepAt(best->position);
  ledger_.Describe(status, last_tick_);
  return status;
}

JobStatus Coordinator::Summary(const Status& outcome) const {
  JobStatus summary = status();
  const bool complete = lender_ ? ending_ && ending_->complete : dealer_ && AllDone(*dealer_);
  DescribeEnd(outcome, complete, out_of_patience_, stop_.value_or(""), summary);
  return summary;
}

void Coordinator::Event(const char* event, const std::string& detail, const WorkerStatus* gone) {
  if (started_) outbox_.history.push_back(HistoryLine(event, status(), detail, gone));
}

}  // namespace weir
