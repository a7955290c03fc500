// What the coordinator tells people, and its deadline.
#include "server/coordinator/coordinator.h"

namespace weir {
namespace {

constexpr double kHistorySeconds = 1;
// A job with seats is only said to wait after this long without a push.
constexpr double kLongStepSeconds = 5;

std::string Names(const std::vector<const WorkerRegistry::Worker*>& workers) {
  std::vector<std::string> names;
  names.reserve(workers.size());
  for (const WorkerRegistry::Worker* worker : workers) names.push_back(Describe(worker->identity));
  return Join(names);
}

}  // namespace

void Coordinator::KeepTime(double now) {
  last_tick_ = now;
  waited_ = deadline_.Advance(now);
  const bool training = scheduler_ && (!scheduler_->empty() || ending_);
  if (NobodyWaits()) deadline_.Postpone();
  const ClusterSpec& cluster = job_.cluster;
  if (now >= next_word_) {
    next_word_ = now + kHistorySeconds;
    if (scheduler_) {
      JobStatus progress = status();
      progress.staleness = job_stats_.TakeStaleness();
      outbox_.history.push_back(HistoryLine("progress", progress));
    }
    if (!training || waited_ > kLongStepSeconds) {
      const Wait word{WaitingFor(), advanced_};
      for (const auto& [peer, worker] : worker_registry_.workers()) outbox_.Send(peer, word);
      for (const ShardRegistry::Place& place : shard_registry_.places()) {
        if (place.peer) outbox_.Send(*place.peer, word);
      }
    }
    advanced_ = false;
  }
  if (waited_ < (training ? std::min(kLongStepSeconds, cluster.step_timeout_seconds) : 1)) return;
  const std::string whom = WaitingFor();
  if (const std::optional<std::string> note = deadline_.Note(whom)) outbox_.Tell(*note);
  const Status in_time =
      training ? deadline_.Check(cluster.step_timeout_seconds + cluster.start_timeout_seconds, whom,
                                 "cluster.step_timeout and start_timeout")
               : deadline_.Check(cluster.start_timeout_seconds, whom);
  if (in_time.ok()) return;
  if (!one_has_closed_ || stop_ || ending_ || !shard_registry_.serving()) return EndJob(in_time);
  // Those that have closed get their model, and the others can resume.
  outbox_.Warn(Reason(in_time));
  Stop(Reason(in_time));
  deadline_.Postpone();
}

std::string Coordinator::WaitingForShards() const {
  if (bootstrap_.heard_of_run() && !bootstrap_.knows_model())
    return "a worker with the job's weights, as there is no checkpoint";
  std::vector<std::string> parts = shard_registry_.Missing();
  const ClusterSpec& cluster = job_.cluster;
  if (bootstrap_.run_info().generation == 0) {
    const int64_t wanted = bootstrap_.heard_of_run() ? 1 : cluster.workers;
    if (worker_registry_.size() < wanted)
      parts.push_back(fmt::format("{} of {} workers", wanted - worker_registry_.size(), wanted));
    return parts.empty() ? "daemons that may have outlived the last shard 0" : Join(parts);
  }
  for (int shard = 0; shard < cluster.shards; ++shard) {
    const ShardRegistry::Place& place = shard_registry_.places()[shard];
    if (!place.peer || place.shard_state.term != 0) continue;
    const std::string name = cluster.DescribeShard(shard);
    if (!place.shard_state.unrecoverable) {
      parts.push_back(name + " to get its weights");
    } else {
      parts.push_back(worker_registry_.size() < cluster.min_workers
                          ? "workers, since " + name + " has lost its weights"
                          : "a worker with the weights of " + name + ", as there is no checkpoint");
    }
  }
  return Join(parts);
}

std::string Coordinator::WaitingFor() const {
  if (!scheduler_ || !shard_registry_.serving()) return WaitingForShards();
  std::vector<const WorkerRegistry::Worker*> workers;
  const auto pick = [&](const auto& wanted) {
    for (const auto& [peer, worker] : worker_registry_.workers()) {
      if (wanted(worker)) workers.push_back(&worker);
    }
  };
  if (ending_) {
    workers = Unfinished();
    if (workers.empty())
      pick(
          [&](const WorkerRegistry::Worker& worker) { return worker.id == membership_.evaluator; });
    if (!workers.empty()) return Names(workers) + (ending_->pause ? " to validate" : " to finish");
    return ending_->checkpoint ? "the model to be written in " + job_.output
                               : "the last checkpoint";
  }
  if (!scheduler_->empty()) {
    const std::vector<uint64_t> laggards = scheduler_->Laggards();
    pick([&](const WorkerRegistry::Worker& worker) {
      return std::ranges::count(laggards, worker.id) > 0;
    });
    // Workers also stand still when another shard does, and shard 0 cannot tell the two apart.
    const bool unsure = workers.size() == scheduler_->size() && job_.cluster.shards > 1;
    return Names(workers) + (unsure ? ", or a shard for which they wait" : "");
  }
  if (one_has_closed_)
    pick([](const WorkerRegistry::Worker& worker) { return !worker.join_request.closed; });
  if (!workers.empty()) return Names(workers) + " to close";
  const int64_t least = job_.cluster.min_workers;
  if (worker_registry_.size() < least)
    return fmt::format("{} of at least {} workers", least - worker_registry_.size(), least);
  const std::vector<uint64_t> terms = shard_registry_.HighestTerms();
  pick([&](const WorkerRegistry::Worker& worker) { return worker.join_request.terms != terms; });
  if (workers.empty() && assigner_) return "the scripts to go on";
  return (workers.empty() ? "the workers" : Names(workers)) + " to catch up with every shard";
}

JobStatus Coordinator::status() const {
  JobStatus status{.name = job_.name, .state = scheduler_ ? "running" : "waiting"};
  status.mode = NameOf(job_.consistency.mode);
  status.exchange = NameOf(job_.cluster.exchange);
  const std::vector<uint64_t> terms = shard_registry_.HighestTerms();
  for (const auto& [peer, worker] : worker_registry_.workers()) {
    const bool participating = scheduler_ && scheduler_->Find(worker.id) != nullptr;
    status.workers.push_back(ToWorkerStatus(worker, participating                ? "training"
                                                    : worker.join_request.closed ? "closed"
                                                    : worker.join_request.terms == terms
                                                        ? "idle"
                                                        : "joining"));
  }
  if (!scheduler_ || (scheduler_->empty() && !ending_) || waited_ > kLongStepSeconds)
    status.waiting_for = WaitingFor();
  if (!scheduler_) return status;
  status.parameters = bootstrap_.run_info().manifest.value().parameters();
  status.train_loss = own_().loss;
  if (ratio_controller_) status.auto_ratio = ratio_controller_->settled_ratio();
  status.checkpoint_samples = saved_position_;
  status.failed_checkpoints = failed_checkpoints_;
  assigner_ ? DescribeProgress(assigner_->progress(), status)
            : DescribeProgress(scheduler_->plan(), scheduler_->done_samples(), status);
  if (const std::optional<Evaluation> best =
          early_stopping_ ? early_stopping_->kept() : std::nullopt)
    status.best_step = scheduler_->plan().StepAt(best->position);
  job_stats_.Describe(status, last_tick_);
  return status;
}

JobStatus Coordinator::Summary(const Status& outcome) const {
  JobStatus summary = status();
  const bool complete =
      assigner_ ? ending_ && ending_->complete : scheduler_ && AllDone(*scheduler_);
  DescribeEnd(outcome, complete, out_of_patience_, stop_.value_or(""), summary);
  return summary;
}

void Coordinator::Event(const char* event, const std::string& detail, const WorkerStatus* gone) {
  if (started_) outbox_.history.push_back(HistoryLine(event, status(), detail, gone));
}

}  // namespace weir
