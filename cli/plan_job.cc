#include "cli/plan_job.h"

#include <filesystem>

#include "cli/plan_report.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/job/load.h"
#include "common/job/yaml_value.h"

namespace weir {
namespace {

namespace fs = std::filesystem;

// Input paths are relative to the job file, so they have to lead from the new one's folder.
std::vector<std::string> PathKeys(const Job& job, const fs::path& folder) {
  std::vector<std::string> keys;
  const auto add = [&](const std::string& key, const fs::path& path) {
    if (path.empty()) return;
    std::error_code unused;
    const std::string led =
        path.is_absolute() ? path : fs::proximate(fs::absolute(path, unused), folder, unused);
    keys.push_back(key + "=" + Dump(Json(led == "inputs" ? "./inputs" : led), /*indent=*/-1));
  };
  for (const auto& [name, files] :
       {std::pair("train", std::optional(job.data.train)), std::pair("test", job.data.test),
        std::pair("validation", job.data.validation)}) {
    if (!files) continue;
    add(fmt::format("data.{}.inputs", name), files->inputs);
    add(fmt::format("data.{}.labels", name), files->labels);
  }
  add("data.cache", job.data.cache.folder);
  add("model.init_from", job.init_from);
  return keys;
}

}  // namespace

Status WritePlannedJob(const Arguments& arguments, const PlanInputs& inputs, const Quote& quote) {
  const PlannerArguments& options = arguments.planner;
  const Job& job = inputs.job;
  const Problem& problem = inputs.problem;
  const Choice& choice = quote.choice;
  std::error_code unused;
  if (fs::equivalent(options.write_job, arguments.job, unused))
    return Invalid(
        "--write-job: {} is the job itself, whose comments would be lost; give another name",
        options.write_job);
  std::vector<std::string> keys = arguments.overrides;
  const auto add = [&](const std::vector<std::string>& more) {
    keys.insert(keys.end(), more.begin(), more.end());
  };
  add(PathKeys(job, fs::absolute(options.write_job, unused).parent_path()));
  add(CompressionKeys(problem.schemes[choice.scheme].cost.compression));
  const ConsistencySpec& mode = problem.modes[choice.mode];
  if (mode.mode != job.consistency.mode)
    add({fmt::format("consistency={{mode: {}}}", NameOf(mode.mode))});
  add({"name=" + Dump(Json(job.name), /*indent=*/-1),
       fmt::format("cluster.workers={}", choice.workers),
       fmt::format("cluster.servers={}", choice.shards)});
  if (job.cluster.min_workers > choice.workers)
    add({fmt::format("cluster.min_workers={}", choice.workers)});
  if (!job.scripted) {
    add({"training.threads=null"});
    if (!job.training.scaling)
      add({fmt::format("training.batch_size={:.0f}", problem.work[choice.workers].batch)});
    if (options.steps || options.target_loss)
      add({"training.epochs=null", fmt::format("training.steps={:.0f}", quote.steps)});
  }
  WEIR_ASSIGN(const std::string written, ReadFile(arguments.job, kMaxJobBytes));
  WEIR_ASSIGN(const YamlValue root, YamlValue::Parse(written, arguments.job, keys));
  const Json plan = Describe(problem, quote);
  const std::string text = fmt::format(
      "# Planned for {} x {}{}, with the servers on {}: about {} and {}.\n{}", quote.machines,
      OneLine(plan["machine"].get<std::string>()), choice.spot ? " spot" : "",
      OneLine(plan.value("server_machine", "the same machines")), HumanSeconds(quote.seconds),
      Dollars(quote.usd), root.Dump());
  WEIR_TRY(ParseJob(text, options.write_job, {}).status());
  return WriteFile(options.write_job, text);
}

}  // namespace weir
