#include <filesystem>

#include "cli/support.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/checkpoint/table_export.h"
#include "common/job/load.h"
#include "common/telemetry/report/output_folder.h"
#include "server/service/resume.h"

namespace weir {
namespace {

struct Exported {
  int64_t parameters;
  std::string source;
  std::string tables;  // their folder, if the model has any
};

// A checkpoint from the first steps of the trouble is not marked, so `job_diverged` counts too.
StatusOr<Exported> ExportFrom(const CheckpointReader& checkpoint, const std::string& output,
                              bool job_diverged = false) {
  const CheckpointInfo& info = checkpoint.info();
  std::string tables;
  if (HasTables(info.manifest.metadata)) {
    tables = std::filesystem::path(output).replace_extension().string() + "-tables";
    WEIR_TRY(ExportTables(checkpoint, tables, /*distinct=*/false));
  }
  WEIR_TRY(WriteModelOf(checkpoint, output));
  if (info.suspect || job_diverged) {
    const auto folder = std::filesystem::path(checkpoint.path()).parent_path();
    LogWarning("training went wrong, so the model of {} may be ruined{}", checkpoint.path(),
               info.healthy.empty() ? ""
                                    : fmt::format("; --checkpoint {} is from before that",
                                                  (folder / info.healthy).string()));
  }
  return Exported{info.manifest.parameters(), checkpoint.path(), tables};
}

StatusOr<Exported> ExportCheckpoint(const Arguments& arguments, const Status& not_running) {
  WEIR_ASSIGN(const Job job, LoadJob(arguments.job, arguments.overrides));
  WEIR_ASSIGN(const NewestCheckpoint newest,
              FindNewest(OpenFolder(OutputFolder::CheckpointsPath(job.output)), /*verify=*/true));
  if (!newest.reader && newest.damaged.empty()) return not_running;
  if (!newest.reader)
    return Invalid("no checkpoint can be read: {}", Join(newest.damage_reasons, "; "));
  for (const std::string& complaint : newest.damage_reasons)
    LogWarning("{}; falling back to {}", complaint, newest.reader->name());
  const StatusOr<JobStatus> summary = OutputFolder::ReadSummary(job.output);
  return ExportFrom(
      *newest.reader, arguments.output,
      summary.ok() && (summary->diverging || summary->stop_cause == Cause::kDiverged));
}

// Rows can be read only from the files of a checkpoint.
StatusOr<Exported> ExportWithTables(const RunningJob& running, uint64_t run_id,
                                    const std::string& output) {
  const std::shared_ptr<Disk> disk = OpenFolder(OutputFolder::CheckpointsPath(running.job.output));
  WEIR_ASSIGN(const std::string name, running.control->Snapshot());
  WEIR_ASSIGN(const NewestCheckpoint newest, FindNewest(disk, /*verify=*/false));
  if (!newest.reader || newest.reader->info().run_id != run_id ||
      CheckpointNumber(newest.reader->name()) < CheckpointNumber(name))
    return Invalid("a job with tables is exported from its output folder; run this beside shard 0");
  return ExportFrom(*newest.reader, output);
}

StatusOr<Exported> Export(const Arguments& arguments) {
  if (!arguments.checkpoint.empty()) {
    WEIR_ASSIGN(const CheckpointReader chosen,
                OpenChosen("--checkpoint", arguments.checkpoint, /*verify=*/true));
    return ExportFrom(chosen, arguments.output);
  }
  const StatusOr<RunningJob> running = FindRunningJob(arguments);
  StatusOr<Description> description =
      running.ok() ? running->control->Describe() : running.status();
  if (!description.ok()) {
    if (!arguments.server.empty()) return description.status();
    return ExportCheckpoint(arguments, description.status());
  }
  // This address has just answered, whereas the one that the job lists may be unreachable from
  // here.
  description->servers[description->shard] = running->address;
  WEIR_TRY(CheckSameJob(arguments, *running, *description));
  if (HasTables(description->manifest.metadata))
    return ExportWithTables(*running, description->run_id, arguments.output);
  if (const Status gathered = ExportModel(running->job, *description, arguments.output);
      !gathered.ok()) {
    if (absl::IsInvalidArgument(gathered) || !arguments.server.empty()) return gathered;
    StatusOr<Exported> saved = ExportCheckpoint(arguments, gathered);
    if (saved.ok()) LogWarning("{}, so this is the last checkpoint's model", Reason(gathered));
    return saved;
  }
  constexpr double kStatusSeconds = 10;
  if (const StatusOr<JobStatus> status = running->control->GetStatus(kStatusSeconds);
      status.ok() && status->diverging)
    LogWarning("this model may be ruined: {}", Join(status->warnings, "; "));
  return Exported{description->manifest.parameters(), "the running job"};
}

}  // namespace

Status ExportCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const Exported exported, Export(arguments));
  const auto& [parameters, source, tables] = exported;
  Json report = {{"path", arguments.output}, {"parameters", parameters}, {"source", source}};
  if (!tables.empty()) report["tables"] = tables;
  if (arguments.json) return Print(Dump(report));
  return Print(fmt::format("wrote {} ({} weights){} from {}\n", OneLine(arguments.output),
                           HumanCount(static_cast<double>(parameters)),
                           tables.empty() ? "" : " and the tables in " + OneLine(tables),
                           OneLine(source)));
}

}  // namespace weir
