// The functions of RankCoordinator that write checkpoints and models.
#include <absl/synchronization/notification.h>
#include <absl/time/clock.h>

#include <future>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/job/divergence.h"
#include "common/params/model_file.h"
#include "peer/rank_coordinator.h"
#include "server/service/best_model.h"

namespace weir {

// At most one checkpoint is held in memory, so a slow disk makes checkpoints rarer.
std::optional<Barrier> RankCoordinator::BarrierAfter(int64_t position) {
  const std::lock_guard lock(mutex_);
  if (control_.stopping()) return Barrier{.final = true};
  if (!control_.CheckpointDue(plan_->StepAt(position), Now()) ||
      position >= plan_->total_samples() || checkpoints_.queued() > 0)
    return std::nullopt;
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
  std::vector<std::string> spared;
  {
    const std::lock_guard lock(mutex_);
    CollectCheckpoint();
    info.position = position_;
    spared = control_.CompleteInfo(info, barrier.final);
    writing_ = {barrier.id, position_};
    control_.NoteCheckpointBegun(plan_->StepAt(position_), Now());
  }
  checkpoints_.Begin();
  for (size_t id = 0; id < steps.store().blocks().size(); ++id) {
    if (barrier.final) WEIR_TRY(AwaitDisk(kMostBlocksForDisk));
    for (const ArrayKind array : info.arrays)
      checkpoints_.Append({id, array, 0, MakePayload(steps.store().Read(id, array))});
  }
  checkpoints_.Commit(info, std::move(spared));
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
  control_.RecordCheckpoint(position, *result);
  Flush();
}

// Renews the other ranks' deadline while `write` runs, for as long as the slowest working disk
// needs, unless it `has_deadline` of its own.
Status RankCoordinator::WhileRanksWait(const std::function<Status()>& write, bool has_deadline) {
  constexpr double kSlowestWeightsPerSecond = 250e3;
  const double end = has_deadline ? HUGE_VAL
                                  : Now() + static_cast<double>(manifest().parameters()) /
                                                kSlowestWeightsPerSecond;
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
  WEIR_TRY(WhileRanksWait([&] { return WriteModelFile(path, manifest, 1, read); }));
  LogInfo("wrote {}", path);
  return OkStatus();
}

StatusOr<std::optional<Barrier>> RankCoordinator::DecideAtPause(const std::optional<Scores>& scores,
                                                                bool leaving, Steps& steps) {
  std::unique_lock lock(mutex_);
  if (scores) {
    control_.stats().Record(*scores);
    control_.Event("evaluation");
    Flush();
  }
  WEIR_TRY(control_.CheckHealth());
  // The weights at a stop cannot be the best, so that stopping does not change the job's result.
  const bool judged =
      scores &&
      (Complete() || plan_->StepAt(position_) % plan_->eval_every() == 0 || !control_.stopping());
  if (scores && judged && control_.IsNewBest(*scores)) {
    const Evaluation best{position_, *scores};
    lock.unlock();
    const Status written =
        WriteModel(OutputFolder::BestPath(job_.output),
                   DescribeBest(manifest(), {bootstrap_->run_info().run_id, best}), steps);
    if (IsDivergence(written)) return written;
    lock.lock();
    control_.RecordBest(best, written);
    Flush();
  }
  if (judged && !Complete()) control_.CheckPatience(*plan_, position_);
  if (!Complete() && !control_.stopping() && !leaving) return std::nullopt;
  if (Complete()) WEIR_TRY(control_.CheckTrained());
  return Barrier{.id = ids_.NewId(), .final = true};
}

StatusOr<bool> RankCoordinator::TryFinish(const Barrier& barrier, bool leaving, Steps& steps) {
  WEIR_TRY(Save(barrier, steps));
  std::unique_lock lock(mutex_);
  CollectCheckpoint();
  const bool complete = Complete();
  const bool saved = last_checkpoint_.ok();
  if (!saved && !complete && !leaving) {
    AnswerStops(control_.CancelStop(last_checkpoint_));
    return false;
  }
  lock.unlock();
  WEIR_TRY(WriteFinalModel(complete, saved, steps));
  WEIR_TRY(FinishMirror());
  return true;
}

// The other ranks wait for this too, because a launcher ends the job when they exit.
Status RankCoordinator::FinishMirror() {
  std::unique_lock lock(mutex_);
  const std::unique_ptr<Mirror> mirror = std::move(mirror_);
  lock.unlock();
  Status copied;
  const auto finish = [&] {
    copied = mirror->Finish();
    return OkStatus();
  };
  WEIR_TRY(WhileRanksWait(finish, /*has_deadline=*/true));
  lock.lock();
  control_.RecordMirror(copied);
  Flush();
  return OkStatus();
}

// Retries have the same deadline as on shard 0. `saved` is whether the last checkpoint was written.
Status RankCoordinator::WriteFinalModel(bool complete, bool saved, Steps& steps) {
  using AfterModel = JobControl::AfterModel;
  const std::string path = OutputFolder::ModelPath(job_.output);
  const auto copy_best = [&] {
    return CopyModelFile(OutputFolder::BestPath(job_.output), path, manifest());
  };
  const double deadline =
      Now() + job_.cluster.step_timeout_seconds + job_.cluster.start_timeout_seconds;
  const auto told_to_stop = [this] {
    const std::lock_guard lock(mutex_);
    return control_.stopping() || LeaveRequested();
  };
  while (true) {
    std::unique_lock lock(mutex_);
    const bool from_best = control_.kept_best().has_value();
    lock.unlock();
    Status written = from_best ? WhileRanksWait(copy_best) : WriteModel(path, manifest(), steps);
    lock.lock();
    const AfterModel next = control_.OnFinalModel(written, complete);
    Flush();
    lock.unlock();
    if (next == AfterModel::kEnd) return written;
    if (next == AfterModel::kWriteLastWeights) continue;
    if (next == AfterModel::kEndWithoutModel || Now() > deadline || told_to_stop())
      return saved ? Failed("{}; `weir export` can write the model from the checkpoint",
                            Reason(written))
                   : written;
    for (const double retry = Now() + JobControl::kRetrySeconds;
         Now() < retry && !told_to_stop();) {
      WEIR_TRY(group_.StillWorking());
      absl::SleepFor(absl::Milliseconds(100));
    }
  }
}

}  // namespace weir
