// The secretary's checkpoints and models, and the end of the job.
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/params/model_file.h"
#include "peer/rank_coordinator.h"
#include "server/service/best_model.h"

namespace weir {

// One copy in memory is the bound, so a slow disk makes checkpoints rarer.
std::optional<Barrier> RankCoordinator::Order(int64_t position) {
  const std::lock_guard lock(mutex_);
  if (stop_) return Barrier{.final = true};
  const int64_t every = job_.checkpoint.every_steps;
  const bool due = every > 0 ? plan_->StepAt(position) / every > checkpoint_step_ / every
                             : Now() >= next_checkpoint_;
  if (!due || position >= plan_->total_samples() || checkpoints_.queued() > 0) return std::nullopt;
  return Barrier{.id = ids_.NewId()};
}

Status RankCoordinator::Save(const Barrier& barrier, Steps& steps) {
  CheckpointInfo info{.id = barrier.id,
                      .run_id = bootstrap_->run_info().run_id,
                      .generation = bootstrap_->run_info().generation,
                      .numbers = {0},
                      .optimizer = OptimizerKind(job_),
                      .optimizer_steps = steps.optimizer_steps(),
                      .arrays = steps.shared_arrays(),
                      .manifest = manifest()};
  if (barrier.final) WEIR_TRY(AwaitDisk(0));
  {
    const std::lock_guard lock(mutex_);
    CollectCheckpoint();
    info.position = position_;
    info.totals = job_stats_.totals();
    writing_ = {barrier.id, position_};
  }
  checkpoint_step_ = plan_->StepAt(info.position);
  next_checkpoint_ = Now() + job_.checkpoint.every_seconds;
  checkpoints_.Begin();
  for (size_t id = 0; id < steps.store().blocks().size(); ++id) {
    if (barrier.final) WEIR_TRY(AwaitDisk(kFetchWindow));
    for (const ArrayKind array : info.arrays)
      checkpoints_.Append({id, array, 0, MakePayload(steps.store().Read(id, array))});
  }
  checkpoints_.Commit(info);
  return barrier.final ? AwaitDisk(0) : OkStatus();
}

Status RankCoordinator::AwaitDisk(size_t most_queued) {
  WaitTimer silence;
  for (size_t queued = checkpoints_.queued(); !checkpoints_.Await(most_queued, 0.1);) {
    WEIR_TRY(group_.StillWorking());
    if (const size_t left = checkpoints_.queued(); std::exchange(queued, left) != left)
      silence.Reset();
    if (silence.Advance(Now()) > job_.cluster.step_timeout_seconds)
      return Failed("the disk of {} has not answered for {} (cluster.step_timeout)", job_.output,
                    HumanSeconds(job_.cluster.step_timeout_seconds));
  }
  return group_.StillWorking();
}

void RankCoordinator::CollectCheckpoint() {
  if (!writing_) return;
  const auto [id, position] = *writing_;
  const std::optional<StatusOr<std::string>> result = checkpoints_.Result(id);
  if (!result) return;
  writing_.reset();
  last_checkpoint_ = result->status();
  if (result->ok()) {
    saved_position_ = position;
    LogInfo("wrote {}", **result);
    return Event("checkpoint", **result);
  }
  ++failed_checkpoints_;
  LogWarning("no checkpoint was written: {}", Reason(last_checkpoint_));
  Event("checkpoint_failure", Reason(last_checkpoint_));
}

// Keeps the other ranks waiting for as long as a model takes on the slowest disk that works.
Status RankCoordinator::Patiently(const std::function<Status()>& write) {
  constexpr double kSlowestWeightsPerSecond = 250e3;
  const double end =
      Now() + static_cast<double>(manifest().parameters()) / kSlowestWeightsPerSecond;
  absl::Notification done;
  std::future<Status> told = std::async(std::launch::async, [&] {
    while (!done.WaitForNotificationWithTimeout(absl::Milliseconds(100)) && Now() < end)
      WEIR_TRY(group_.StillWorking());
    return OkStatus();
  });
  Status written = write();
  done.Notify();
  WEIR_TRY(told.get());
  return written;
}

Status RankCoordinator::WriteModel(const std::string& path, const Manifest& manifest,
                                   Steps& steps) {
  const auto read = [&](size_t id, const Block& /*block*/) {
    return steps.store().Read(id, ArrayKind::kWeights);
  };
  WEIR_TRY(Patiently([&] { return WriteModelFile(path, manifest, 1, read); }));
  LogInfo("wrote {}", path);
  return OkStatus();
}

StatusOr<std::optional<Barrier>> RankCoordinator::Judge(const std::optional<Scores>& scores,
                                                        bool leaving, Steps& steps) {
  std::unique_lock lock(mutex_);
  if (scores) {
    job_stats_.Record(*scores);
    Event("evaluation");
  }
  // The weights at a stop are no candidate, so that it does not change the job's result.
  const bool judged =
      scores && (Complete() || plan_->StepAt(position_) % plan_->eval_every() == 0 || !stop_);
  if (early_stopping_ && scores && judged && early_stopping_->Improves(*scores)) {
    const Evaluation best{position_, *scores};
    lock.unlock();
    const Status kept =
        WriteModel(OutputFolder::BestPath(job_.output),
                   DescribeBest(manifest(), {bootstrap_->run_info().run_id, best}), steps);
    if (IsDivergence(kept)) return kept;
    WarnOf(Within("the best weights so far are not kept", kept));
    lock.lock();
    early_stopping_->Record(best, kept.ok());
  }
  if (early_stopping_ && judged && !Complete())
    out_of_patience_ = early_stopping_->OutOfPatience(*plan_, position_);
  if (!Complete() && !stop_ && !leaving) return std::nullopt;
  if (Complete() && job_stats_.MostlySkipped())
    return Diverged("the loss or the gradient of most steps was not finite");
  return Barrier{.id = ids_.NewId(), .final = true};
}

StatusOr<bool> RankCoordinator::Conclude(const Barrier& barrier, bool leaving, Steps& steps) {
  WEIR_TRY(Save(barrier, steps));
  std::unique_lock lock(mutex_);
  CollectCheckpoint();
  const bool complete = Complete();
  const bool saved = last_checkpoint_.ok();
  if (!saved && !complete && !leaving) {
    stop_.reset();
    AnswerStoppers(
        Failed("the job goes on, because its checkpoint failed: {}", Reason(last_checkpoint_)));
    return false;
  }
  const std::optional<Evaluation> best = early_stopping_ ? early_stopping_->kept() : std::nullopt;
  lock.unlock();
  const std::string path = OutputFolder::ModelPath(job_.output);
  const auto copy_best = [&] {
    return CopyModelFile(OutputFolder::BestPath(job_.output), path, manifest());
  };
  Status written = best ? Patiently(copy_best) : WriteModel(path, manifest(), steps);
  if (best && absl::IsNotFound(written)) {
    LogWarning("{}, so the model has the last weights and not the best", Reason(written));
    written = WriteModel(path, manifest(), steps);
  } else if (best && written.ok()) {
    lock.lock();
    job_stats_.Record(best->scores);
  }
  if (written.ok()) return true;
  if (!saved || IsDivergence(written)) return written;
  return Failed("{}; `weir export` can write the model from the checkpoint", Reason(written));
}

}  // namespace weir
