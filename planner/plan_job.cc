#include "planner/plan_job.h"

#include <filesystem>

#include "common/base/files.h"
#include "common/base/text.h"
#include "deploy/job_copy.h"
#include "planner/plan_description.h"

namespace weir {

namespace fs = std::filesystem;

Status WritePlannedJob(const PlannerOptions& options, const PlanInputs& inputs,
                       const PricedPlan& plan) {
  const Job& job = inputs.job;
  const Problem& problem = inputs.problem;
  const Choice& choice = plan.choice;
  std::error_code unused;
  std::vector<std::string> read = {inputs.job_path, options.catalog, options.profile,
                                   options.description};
  read.insert(read.end(), options.histories.begin(), options.histories.end());
  for (const std::string& path : read) {
    if (fs::equivalent(options.write_job, path, unused))
      return Invalid("--write-job: {} is {}; give another name", options.write_job,
                     path == inputs.job_path ? "the job itself, whose comments would be lost"
                                             : "one of the plan's inputs");
  }
  std::vector<std::string> keys;
  const auto add = [&](const std::vector<std::string>& more) {
    keys.insert(keys.end(), more.begin(), more.end());
  };
  add(InputPathKeys(job, fs::absolute(options.write_job, unused).parent_path()));
  // The planned job gets a new output folder, so that it does not resume a short trial run.
  add({TextKey("output", (fs::path(job.output) / "").parent_path().string() + "-planned")});
  add(CompressionKeys(problem.schemes[choice.scheme].cost.compression));
  const ConsistencySpec& mode = problem.modes[choice.mode];
  if (mode.mode != job.consistency.mode)
    add({fmt::format("consistency={{mode: {}{}}}", NameOf(mode.mode),
                     mode.automatic ? ", staleness: auto" : "")});
  add({fmt::format("cluster.workers={}", choice.workers),
       choice.shards > 0 ? fmt::format("cluster.servers={}", choice.shards)
                         : "cluster.servers=null"});
  const ExchangeType exchange = problem.schemes[choice.scheme].exchange;
  if (exchange != job.cluster.exchange) add({fmt::format("cluster.exchange={}", NameOf(exchange))});
  if (choice.shards == 0) {
    add({"cluster.min_workers=null", "training.optimizer.placement=null"});
  } else if (job.cluster.min_workers > choice.workers) {
    add({fmt::format("cluster.min_workers={}", choice.workers)});
  }
  if (!job.scripted) {
    add({"training.threads=null"});
    if (!job.training.scaling)
      add({fmt::format("training.batch_size={:.0f}", problem.work[choice.workers].batch)});
    if (options.steps || options.target_loss)
      add({"training.epochs=null", fmt::format("training.steps={:.0f}", plan.steps)});
  }
  WEIR_ASSIGN(const std::string planned, RewriteJob(inputs.job_path, inputs.overrides, job, keys));
  const Json description = DescribePlan(problem, plan);
  const std::string text = fmt::format(
      "# Planned for {} x {}{}, with {}: about {} and {}.\n{}", plan.machines,
      OneLine(description["machine"].get<std::string>()), choice.spot ? " spot" : "",
      choice.shards == 0
          ? "no servers"
          : "the servers on " + OneLine(description.value("server_machine", "the same machines")),
      HumanSeconds(plan.seconds), Dollars(plan.usd), planned);

  return WriteFile(options.write_job, text);
}

}  // namespace weir
