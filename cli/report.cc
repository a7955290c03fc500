#include <filesystem>

#include "cli/support.h"
#include "common/base/text.h"
#include "common/telemetry/report/output_folder.h"
#include "common/telemetry/report/run_report.h"

namespace weir {
namespace {

// A job that is still running, or was killed, has no summary. Its status is then rebuilt from its
// history.
StatusOr<RunRecord> ReadOutput(const std::string& folder) {
  StatusOr<JobStatus> summary = OutputFolder::ReadSummary(folder);
  if (std::error_code unused;
      std::filesystem::exists(OutputFolder::SummaryPath(folder), unused) && !summary.ok())
    return Invalid("{}: {}", OutputFolder::SummaryPath(folder), Reason(summary.status()));
  RunRecord run = ReadRun(folder, summary.value_or(JobStatus()));
  if (summary.ok()) return run;
  if (run.history.empty())
    return Invalid("{} is not a job's output: it has no summary.json, and no history", folder);
  // Merging all lines keeps the scores of the last evaluation, which later lines lack.
  Json latest = Json::object();
  for (const Json& line : run.history) latest.update(line);
  const std::vector<WorkerStatus> workers = std::move(run.status.workers);
  run.status = ParseJobStatus(Dump(latest)).value_or(JobStatus());
  run.status.workers = workers;
  run.status.stop_reason.clear();
  run.status.stop_cause = Cause::kOther;
  run.status.state = "unfinished";
  return run;
}

}  // namespace

Status ReportCommand(const Arguments& arguments) {
  const std::string path = arguments.output.empty() ? "report.html" : arguments.output;
  std::vector<RunRecord> runs;
  Json report = {{"report", path}};
  std::vector<std::vector<std::string>> rows = {
      {"RUN", "STATE", "STEPS", "TIME", "LOSS", "ACCURACY", "LIMIT"}};
  for (const std::string& folder : arguments.folders) {
    for (const std::string& input :
         {OutputFolder::SummaryPath(folder), OutputFolder::HistoryPath(folder),
          OutputFolder::ModelPath(folder), OutputFolder::BestPath(folder)}) {
      if (std::error_code unused; std::filesystem::equivalent(path, input, unused))
        return Invalid("--output: {} is one of the run's own files", path);
    }
    WEIR_ASSIGN(runs.emplace_back(), ReadOutput(folder));
    RunRecord& run = runs.back();
    if (arguments.folders.size() > 1 || run.label.empty()) run.label = folder;
    const JobStatus& status = run.status;
    Json& entry = report["runs"].emplace_back(Json{{"output", folder}, {"verdict", Verdict(run)}});
    entry.update(Json::parse(ToJson(status)));
    const auto loss = status.test_loss         ? status.test_loss
                      : status.validation_loss ? status.validation_loss
                                               : status.train_loss;
    const char* kind = status.test_loss ? "test" : status.validation_loss ? "validation" : "train";
    const auto accuracy = status.test_loss ? status.test_accuracy : status.validation_accuracy;
    rows.push_back(
        {OneLine(run.label), OneLine(status.state), HumanCount(static_cast<double>(status.steps)),
         HumanSeconds(status.train_seconds), loss ? fmt::format("{:.4g} {}", *loss, kind) : "-",
         accuracy ? fmt::format("{:.2f}%", 100 * *accuracy) : "-", OneLine(status.bottleneck)});
  }
  WEIR_TRY(WriteFile(path, ReportPage(runs)));
  return Print(arguments.json ? Dump(report) : Table(rows) + "wrote " + OneLine(path) + "\n");
}

}  // namespace weir
