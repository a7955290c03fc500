#include "server/service/resume.h"

#include <fcntl.h>

#include <filesystem>

#include "common/base/log.h"
#include "common/job/plan.h"
#include "common/params/model_file.h"
#include "common/telemetry/report/output_folder.h"
#include "server/control/early_stopping.h"
#include "server/service/best_model.h"
#include "server/service/mirror.h"

namespace weir {
namespace {

bool Exists(const std::string& path) {
  std::error_code unused;
  return std::filesystem::exists(path, unused);
}

Status OutputInUse(const Job& job, const std::string& by, const char* alternative = "") {
  return Invalid("output: {} holds {}; {}pass --restart to replace it, or set another output",
                 job.output, by, alternative);
}

// `found` describes the folder as it is.
StatusOr<OutputState> RewindTo(const Job& job, const std::string& path, OutputState found) {
  WEIR_ASSIGN(const CheckpointReader chosen, OpenChosen("--resume-from", path, /*verify=*/false));
  if (!SameModel(job, chosen.info().manifest))
    return Invalid("--resume-from: {} is of another model", path);
  if (found.checkpoint ? found.checkpoint->run_id != chosen.info().run_id
                       : Exists(OutputFolder::ModelPath(job.output))) {
    return Invalid("--resume-from: {} is not of the run in {}; set another output", path,
                   job.output);
  }
  found.checkpoint = chosen.info();
  found.rewound = true;
  found.survivors = false;
  return found;
}

// Refuses a run that this job cannot continue, as ReadOutputState does for one in the output.
Status CheckFetched(const Job& job, bool mirror_has_model) {
  WEIR_ASSIGN(const NewestCheckpoint newest,
              FindNewest(OpenFolder(OutputFolder::CheckpointsPath(job.output)), /*verify=*/false));
  if (!newest.reader) return OkStatus();
  const CheckpointInfo& info = newest.reader->info();
  const auto holds = [&](const char* what) {
    return Invalid(
        "checkpoint.mirror: {} holds {}pass --restart to replace it, or set another mirror",
        job.checkpoint.mirror, what);
  };
  if (!SameModel(job, info.manifest)) return holds("the checkpoints of another model; ");
  if (job.scripted || !mirror_has_model ||
      info.position <
          Plan(job.training, info.manifest.samples, job.cluster.workers).total_samples())
    return OkStatus();
  return holds("a finished job and its model; make the job longer to go on, ");
}

// For an output without checkpoints, which still has none if this fails.
StatusOr<OutputState> FetchFromMirror(const Job& job, const StartOptions& start, Mirror& mirror) {
  const StatusOr<bool> has_model = mirror.Restore();
  const Status usable = has_model.ok() ? CheckFetched(job, *has_model) : has_model.status();
  if (usable.ok()) return ReadOutputState(job, start);
  const std::shared_ptr<Disk> disk = OpenFolder(OutputFolder::CheckpointsPath(job.output));
  WEIR_ASSIGN(const std::vector<std::string> names, CheckpointNames(*disk));
  for (const std::string& name : names) disk->Remove(name);
  if (absl::IsInvalidArgument(usable)) return usable;
  return Failed(
      "{} has no checkpoint, and checkpoint.mirror cannot be read: {}; to begin afresh, remove "
      "that key",
      job.output, Reason(usable));
}

}  // namespace

StatusOr<CheckpointReader> OpenChosen(const char* flag, const std::string& path, bool verify) {
  if (std::error_code unused; !std::filesystem::is_regular_file(path, unused))
    return Invalid("{}: there is no file {}", flag, path);
  const std::filesystem::path file = std::filesystem::absolute(path);
  StatusOr<CheckpointReader> reader =
      CheckpointReader::Open(OpenFolder(file.parent_path()), file.filename());
  if (const Status whole = reader.ok() && verify ? reader->Verify() : reader.status(); !whole.ok())
    return Invalid("{}: {} cannot be used: {}", flag, path, Reason(whole));
  if (reader->info().run_id == 0) {
    return Invalid("{}: {} is a worker's state; choose a file in OUTPUT/checkpoints", flag, path);
  }
  return reader;
}

Status CannotResume(const Job& job, const std::string& difference) {
  return Invalid(
      "output: the job cannot resume in {}: {}; pass --restart to replace it, or set another "
      "output",
      job.output, difference);
}

bool SameModel(const Job& job, const Manifest& saved) {
  if (job.scripted || saved.scripted()) return job.scripted == saved.scripted();
  const auto has = [&](const char* key, std::string_view value) {
    return saved.metadata.contains(key) && saved.metadata.at(key) == value;
  };
  return has("layers", ToJson(job.model.layers)) && has("loss", NameOf(job.model.loss));
}

bool JobHasEnded(const JobStatus& summary) { return summary.stop_cause != Cause::kToldToLeave; }

StatusOr<OutputState> ReadOutputState(const Job& job, const StartOptions& start) {
  const bool restart = start.restart;
  OutputState output_state{.restart = restart};
  const StatusOr<JobStatus> summary = OutputFolder::ReadSummary(job.output);
  const bool job_ended = summary.ok() && JobHasEnded(*summary);
  output_state.interrupted = !job_ended && Exists(OutputFolder::HistoryPath(job.output));
  output_state.survivors = output_state.interrupted && !restart;

  const StatusOr<NewestCheckpoint> newest =
      FindNewest(OpenFolder(OutputFolder::CheckpointsPath(job.output)), /*verify=*/false);
  if (newest.ok() && newest->reader) {
    output_state.checkpoint = newest->reader->info();
    output_state.checkpoint_name = newest->reader->name();
  }
  output_state.best = ReadBest(OutputFolder::BestPath(job.output));
  if (restart) return output_state;
  WEIR_TRY(newest.status());
  if (!start.resume_from.empty()) return RewindTo(job, start.resume_from, std::move(output_state));
  if (!output_state.checkpoint) {
    const bool has_model = newest->damaged.empty() && Exists(OutputFolder::ModelPath(job.output));
    return has_model ? OutputInUse(job, "a model and no checkpoint")
                     : StatusOr<OutputState>(output_state);
  }
  const Manifest& manifest = output_state.checkpoint->manifest;
  if (!SameModel(job, manifest)) return OutputInUse(job, "the checkpoints of another model");
  output_state.finished = summary.ok() && summary->state == "finished";
  if (job.scripted) return output_state;  // only the script knows whether it has more to train
  const Plan plan(job.training, manifest.samples, job.cluster.workers);
  if (!output_state.finished) return output_state;
  if (job.training.early_stopping && summary->stop_cause == Cause::kEarlyStopping &&
      !output_state.best)
    return OutputInUse(job, "a job that has stopped early, and no best.safetensors to go on with");
  if (const std::optional<EarlyStoppingSpec>& stopping = job.training.early_stopping;
      stopping && output_state.best && summary->stop_cause == Cause::kEarlyStopping &&
      EarlyStopping(*stopping, output_state.best->evaluation).OutOfPatience(plan, summary->samples))
    return OutputInUse(job, "a job that has stopped early", "raise its patience to go on, ");
  if (summary->samples >= plan.total_samples())
    return OutputInUse(job, "a finished job",
                       job.training.steps > 0 ? "raise training.steps to go on, "
                                              : "raise training.epochs to go on, ");
  return output_state;
}

StatusOr<OutputState> PrepareOutput(const Job& job, const StartOptions& start, Mirror& mirror) {
  WEIR_ASSIGN(OutputState state, ReadOutputState(job, start));
  if (start.restart) return state;
  const std::shared_ptr<Disk> disk = OpenFolder(OutputFolder::CheckpointsPath(job.output));
  WEIR_ASSIGN(const std::vector<std::string> names, CheckpointNames(*disk));
  if (state.rewound) {
    WEIR_TRY(OpenChosen("--resume-from", start.resume_from, /*verify=*/true).status());
    for (const RowFile& file : state.checkpoint.value().tables.files) {
      if (Exists(disk->PathOf(file.name))) continue;
      const std::string path = std::filesystem::path(start.resume_from).replace_filename(file.name);
      const Descriptor rows(open(path.c_str(), O_RDONLY | O_CLOEXEC));
      WEIR_TRY(CopyToFile(rows.get(), disk->PathOf(file.name)));
    }
    state.checkpoint_name = CheckpointName(names.empty() ? 1 : CheckpointNumber(names[0]) + 1);
    const Descriptor chosen(open(start.resume_from.c_str(), O_RDONLY | O_CLOEXEC));
    WEIR_TRY(CopyToFile(chosen.get(), disk->PathOf(state.checkpoint_name)));
    LogWarning("{} is copied to {}", start.resume_from, disk->PathOf(state.checkpoint_name));
    return state;
  }
  if (!names.empty() || job.checkpoint.mirror.empty()) return state;
  const StatusOr<OutputState> fetched = FetchFromMirror(job, start, mirror);
  if (fetched.ok()) state = *fetched;
  // A run that was mirrored may also have daemons that are still alive.
  state.survivors = state.survivors || state.checkpoint || !fetched.ok();
  state.mirror_failure = fetched.status();
  return state;
}

Status WriteModelOf(const CheckpointReader& checkpoint, const std::string& path) {
  return WriteModelFile(path, checkpoint.info().manifest, 1,
                        [&](size_t id, const Block& /*block*/) -> StatusOr<std::string> {
                          StatusOr<std::string> bytes = checkpoint.Read(id, ArrayKind::kWeights);
                          WEIR_TRY(Within(checkpoint.path(), bytes.status()));
                          return bytes;
                        });
}

}  // namespace weir
