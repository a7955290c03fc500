#include "planner/forecast.h"

#include <algorithm>

#include "planner/pricing.h"

namespace weir {

StatusOr<Forecast> ForecastJob(const PlannerOptions& options, PlanInputs& inputs) {
  const Job& job = inputs.job;
  const Problem& problem = inputs.problem;
  const int workers = job.cluster.workers;
  const Work& work = problem.work[workers];
  const ExchangeCost& cost = inputs.own_scheme.cost;
  std::vector<double> computing = options.worker_seconds;
  if (std::ssize(computing) > workers)
    return Invalid("--worker-seconds: {} times for {} workers", computing.size(), workers);
  computing.resize(workers, computing.empty() ? problem.profile.compute_seconds.At(work.batch)
                                              : computing.back());
  std::ranges::sort(computing);
  std::vector<WorkerGroup> groups;
  groups.reserve(computing.size());
  for (const double seconds : computing) groups.push_back({1, seconds + cost.encode_seconds});
  const Topology topology{
      .worker_link = problem.market.link,
      .shards = static_cast<double>(job.cluster.shards),
      .shard_link = BytesPerSecond(options.server_link_mbit.value_or(options.link_mbit)),
      .round_trip = problem.market.RoundTripFor(job.cluster.workers)};
  const StepTime step =
      job.cluster.serverless()
          ? PredictPeerStep(groups, topology, job.cluster.exchange, cost)
          : PredictStep(groups, topology, job.consistency, cost, problem.profile.Floor());
  const double steps = StepsIn(problem, work, job.consistency, workers);
  const double seconds =
      TrainSeconds(problem, work, steps, step.seconds, computing.back() / work.batch,
                   job.consistency.mode, workers) +
      TailSeconds(groups, job.consistency, step);

  Provenance& provenance = inputs.provenance;
  provenance.assumed.push_back(fmt::format(
      "a machine like that for each daemon, links of {:g} Mbit/s and a round trip of {:g} ms",
      options.link_mbit, 1e3 * problem.market.RoundTripFor(job.cluster.workers)));
  NoteExtrapolations(problem, workers, job.compression, provenance);
  if (job.training.threads > 0 && job.training.threads != problem.profile.threads &&
      !problem.profile.on_gpu())
    provenance.assumed.push_back(
        fmt::format("training.threads is {}, as in the profile; run `weir profile` for {}",
                    problem.profile.threads, job.training.threads));
  return Forecast{steps, step, seconds};
}

}  // namespace weir
