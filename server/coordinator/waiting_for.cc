#include "server/coordinator/waiting_for.h"

namespace weir {
namespace {

using Worker = WorkerRegistry::Worker;

std::string NamesOf(const std::vector<const Worker*>& workers) {
  std::vector<std::string> names;
  names.reserve(workers.size());
  for (const Worker* worker : workers) names.push_back(Describe(worker->identity));
  return Join(names);
}

std::vector<const Worker*> Select(const WorkerRegistry& workers,
                                  const std::function<bool(const Worker&)>& wanted) {
  std::vector<const Worker*> selected;
  for (const auto& [peer, worker] : workers.all()) {
    if (wanted(worker)) selected.push_back(&worker);
  }
  return selected;
}

// For a job in which some shard has no weights.
WaitingFor ExplainShards(const CoordinatorContext& context) {
  const RunBootstrap& bootstrap = context.bootstrap;
  if (bootstrap.heard_of_run() && !bootstrap.knows_model())
    return {.whom = "a worker with the job's weights, as there is no checkpoint",
            .weights_lost = true};

  const ClusterSpec& cluster = context.job.cluster;
  const std::vector<ShardRegistry::Entry>& shards = context.members.shards().all();
  const int64_t workers = context.members.workers().size();
  WaitingFor wait;
  std::vector<std::string> parts;
  for (int shard = 0; shard < cluster.shards; ++shard) {
    if (shards[shard].peer) continue;
    parts.push_back(cluster.DescribeShard(shard));
    wait.shards.push_back(shard);
  }
  if (bootstrap.run_info().generation == 0) {
    const int64_t wanted = bootstrap.heard_of_run() ? 1 : cluster.workers;
    if (workers < wanted)
      parts.push_back(fmt::format("{} of {} workers", wanted - workers, wanted));
    wait.whom = parts.empty() ? "daemons that may have outlived the last shard 0" : Join(parts);
    return wait;
  }
  for (int shard = 0; shard < cluster.shards; ++shard) {
    if (shards[shard].state.copying && wait.shards.empty())
      parts.push_back("the copy of the rows of " + cluster.DescribeShard(shard));
    if (!shards[shard].peer || shards[shard].state.term != 0) continue;
    const std::string name = cluster.DescribeShard(shard);
    if (!shards[shard].state.unrecoverable) {
      if (parts.size() == wait.shards.size() && !wait.weights_lost) wait.shards.push_back(shard);
      parts.push_back(name + " to get its weights");
      continue;
    }
    wait.weights_lost = true;
    parts.push_back(workers < cluster.min_workers
                        ? "workers, since " + name + " has lost its weights"
                    : bootstrap.has_tables()
                        ? "a checkpoint, since " + name + " has lost its weights or its rows"
                        : "a worker with the weights of " + name + ", as there is no checkpoint");
  }
  wait.whom = Join(parts);
  return wait;
}

std::string ExplainFinalBarrier(const CoordinatorContext& context, const FinalBarrier& barrier) {
  std::vector<const Worker*> workers = barrier.Unfinished();
  if (workers.empty()) {
    const uint64_t evaluator = context.members.published().evaluator;
    workers = Select(context.members.workers(),
                     [&](const Worker& worker) { return worker.id == evaluator; });
  }
  if (!workers.empty())
    return NamesOf(workers) + (barrier.is_pause() ? " to validate" : " to finish");
  return barrier.checkpoint() ? "the model to be written in " + context.job.output
                              : "the last checkpoint";
}

std::string ExplainTraining(const CoordinatorContext& context, const Generation& generation) {
  const WorkerRegistry& registry = context.members.workers();
  const StepScheduler& scheduler = generation.scheduler();
  if (!scheduler.empty()) {
    const std::vector<uint64_t> laggards = scheduler.Laggards();
    const auto late = Select(registry, [&](const Worker& worker) {
      return std::ranges::count(laggards, worker.id) > 0;
    });
    // Workers also stop pushing when another shard hangs, and shard 0 cannot tell the two apart.
    const bool unsure = late.size() == scheduler.size() && context.job.cluster.shards > 1;
    return NamesOf(late) + (unsure ? ", or a shard for which they wait" : "");
  }
  if (const Worker* source = generation.final_weights().source())
    return "the final weights of " + Describe(source->identity);
  const auto open =
      Select(registry, [](const Worker& worker) { return !worker.join_request.closed; });
  if (context.members.any_closed() && !open.empty()) return NamesOf(open) + " to close";
  if (const int64_t least = context.job.cluster.min_workers; registry.size() < least)
    return fmt::format("{} of at least {} workers", least - registry.size(), least);
  const std::vector<uint64_t> terms = context.members.shards().HighestTerms();
  const auto behind =
      Select(registry, [&](const Worker& worker) { return worker.join_request.terms != terms; });
  if (behind.empty() && generation.samples().runs_user_code()) return "the scripts to go on";
  return (behind.empty() ? "the workers" : NamesOf(behind)) + " to catch up with every shard";
}

}  // namespace

WaitingFor ExplainWait(const CoordinatorContext& context, const Generation* generation) {
  if (generation == nullptr || !context.members.shards().serving()) return ExplainShards(context);
  const FinalBarrier* barrier = generation->final_barrier();
  return {barrier != nullptr ? ExplainFinalBarrier(context, *barrier)
                             : ExplainTraining(context, *generation)};
}

bool AllInUserCode(const CoordinatorContext& context, const Generation& generation) {
  const WorkerRegistry& workers = context.members.workers();
  if (!generation.samples().runs_user_code() || generation.phase() != JobPhase::kTraining ||
      !context.members.shards().serving() || context.control.stopping() ||
      workers.size() < context.job.cluster.min_workers)
    return false;
  const std::vector<uint64_t> laggards = generation.scheduler().Laggards();
  return std::ranges::all_of(workers.all(), [&](const auto& entry) {
    const Worker& worker = entry.second;
    if (generation.scheduler().Find(worker.id) != nullptr)
      return std::ranges::count(laggards, worker.id) > 0;
    const JoinRequest& request = worker.join_request;
    return !request.closed && !request.terms.empty() &&
           (request.idle || request.incarnation <= worker.admitted);
  });
}

}  // namespace weir
