#include "cli/support.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/job/load.h"
#include "common/telemetry/report/output_folder.h"
#include "server/service/resume.h"

namespace weir {
namespace {

struct Exported {
  int64_t parameters;
  std::string source;
};

StatusOr<Exported> ExportCheckpoint(const Arguments& arguments, const Status& not_running) {
  WEIR_ASSIGN(const Job job, LoadJob(arguments.job, arguments.overrides));
  WEIR_ASSIGN(const NewestCheckpoint newest,
              FindNewest(OpenFolder(OutputFolder::CheckpointsPath(job.output)), /*verify=*/true));
  if (!newest.reader && newest.damaged.empty()) return not_running;
  if (!newest.reader)
    return Invalid("no checkpoint can be read: {}", Join(newest.damage_reasons, "; "));
  for (const std::string& complaint : newest.damage_reasons)
    LogWarning("{}; falling back to {}", complaint, newest.reader->name());
  WEIR_TRY(WriteModelOf(*newest.reader, arguments.output));
  return Exported{newest.reader->info().manifest.parameters(), newest.reader->path()};
}

StatusOr<Exported> Export(const Arguments& arguments) {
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
  if (const Status gathered = ExportModel(running->job, *description, arguments.output);
      !gathered.ok()) {
    if (absl::IsInvalidArgument(gathered) || !arguments.server.empty()) return gathered;
    StatusOr<Exported> saved = ExportCheckpoint(arguments, gathered);
    if (saved.ok()) LogWarning("{}, so this is the last checkpoint's model", Reason(gathered));
    return saved;
  }
  return Exported{description->manifest.parameters(), "the running job"};
}

}  // namespace

Status ExportCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const Exported exported, Export(arguments));
  const auto& [parameters, source] = exported;
  if (arguments.json)
    return Print(
        Dump({{"path", arguments.output}, {"parameters", parameters}, {"source", source}}));
  return Print(fmt::format("wrote {} ({} weights) from {}\n", OneLine(arguments.output),
                           HumanCount(static_cast<double>(parameters)), OneLine(source)));
}

}  // namespace weir
