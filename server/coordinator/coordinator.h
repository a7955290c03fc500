#pragma once

#include <set>

#include "common/protocol/calling.h"
#include "server/control/early_stopping.h"
#include "server/control/job_stats.h"
#include "server/control/run_bootstrap.h"
#include "server/control/shard_stats.h"
#include "server/coordinator/batch_assigner.h"
#include "server/coordinator/checkpoint_fetch.h"
#include "server/coordinator/ratio_controller.h"
#include "server/coordinator/shard_registry.h"

namespace weir {

// Shard 0's second job: it alone names the run, changes the roster, deals samples, takes
// checkpoints and ends the job. coordinator.cc has who is there, coordinator_saving.cc checkpoints
// and the end, coordinator_status.cc what it tells people, coordinator_stopping.cc early stopping,
// and coordinator_scripts.cc what only a job of scripts needs.
class Coordinator {
 public:
  // `job`, `terms` and `outbox` must outlive the coordinator. `own` describes its own shard's work.
  Coordinator(const Job& job, OutputState output_state, IdGenerator& terms, Outbox& outbox,
              std::function<TrainingMeasures()> own);

  // Returns whether the caller is in. If not, it has been told, or the failure is the reason.
  StatusOr<bool> Admit(PeerId peer, const Hello& hello);
  void Handle(PeerId peer, const Message& message, double now);
  void OnGone(PeerId peer, const End& how);
  // Adds leases and progress to an update from its own shard.
  void Complete(PeerId peer, Update& update, double now);

  // After any of those.
  void Advance(double now);
  void Tick(double now);

  // Ends the job at a checkpoint. If that cannot be written, training goes on instead.
  void Stop(const std::string& reason);
  std::optional<Status> TakeStopFailure() { return std::exchange(stop_failure_, std::nullopt); }

  // The weights stand still: the owner writes them, and says how that went.
  struct ModelOrder {
    std::optional<Evaluation> new_best;  // they are to be kept as the best, not as the job's model
    bool from_best = false;              // the job's model is the best that was kept
    std::string checkpoint;              // that has them, if any does
  };
  std::optional<ModelOrder> ModelDue(double now) const;
  void OnModel(const Status& written, double now);

  // Set once the process should end. `job_ended` is whether the job has, too.
  const std::optional<Status>& outcome() const { return outcome_; }
  bool job_ended() const { return job_ended_; }
  void EndJob(const Status& outcome);

  const RunBootstrap& bootstrap() const { return bootstrap_; }
  bool started() const { return started_; }
  JobStatus status() const;
  JobStatus Summary(const Status& outcome) const;
  const TimeSplit& seconds() const { return job_stats_.seconds(); }

 private:
  static constexpr double kRetrySeconds = 5;

  struct Ending {
    Barrier barrier;
    bool pause = false;  // for early stopping, which decides whether the job goes on
    std::vector<Participant> participants;  // before a pause
    bool complete = false;                  // and not only stopped
    std::optional<StatusOr<std::string>> checkpoint;
    bool evaluated = false;
    std::optional<Evaluation> new_best;  // not yet written
    double next_try = 0;                 // for the model
  };

  void OnWorker(PeerId peer, WorkerRegistry::Worker& worker, const Message& message, double now);
  void AdjustRatio(RatioController& ratio_controller, const Push& push, double now);
  void OnShard(int shard, PeerId peer, const Message& message);
  Status Begin(double now);
  void SendRunInfo(PeerId peer, bool shard, RunInfo::Origin origin);
  void StartScheduling(double now);
  int64_t LeastParticipants() const;
  std::vector<uint64_t> Members() const;
  void PublishMembership(double now);
  void NoteActivity() { deadline_.Reset(), waited_ = 0, advanced_ = true; }

  void AdvanceEnding(StepScheduler& scheduler, double now);
  void AdvanceCheckpoint(StepScheduler& scheduler, double now);
  void AdvanceLeaves(double now);
  void WatchDisk(double now);
  bool AllDone(const StepScheduler& scheduler) const;
  int64_t StepReached(const StepScheduler& scheduler) const;
  bool StepsDue(const StepScheduler& scheduler) const;
  bool CheckpointDue(const StepScheduler& scheduler, double now) const;
  void StartCheckpoint(StepScheduler& scheduler, Barrier barrier, double now);
  std::vector<const WorkerRegistry::Worker*> Unfinished() const;
  uint64_t Evaluator() const;

  bool MayPause() const;
  void BeginPause(StepScheduler& scheduler, double now);
  void AdvancePause(StepScheduler& scheduler, const EarlyStopping& early_stopping);
  void Judge(Ending& ending, const Scores& scores);
  void OnBest(Ending& ending, const Status& written, double now);

  void OnScript(BatchAssigner& assigner, PeerId peer, WorkerRegistry::Worker& worker,
                const Message& message, bool counted);
  void Assign(BatchAssigner& assigner);
  void Recall(BatchAssigner& assigner, double now);
  bool AllClosed() const;
  uint64_t Leader(const std::vector<uint64_t>& members) const;
  bool NobodyWaits() const;

  std::string WaitingFor() const;
  std::string WaitingForShards() const;
  void Event(const char* event, const std::string& detail = "", const WorkerStatus* gone = nullptr);
  void KeepTime(double now);

  const Job& job_;
  IdGenerator& ids_;
  Outbox& outbox_;
  std::function<TrainingMeasures()> own_;
  std::optional<Status> outcome_;
  bool job_ended_ = false;
  bool changed_ = true;  // in more than a push since the last Advance

  RunBootstrap bootstrap_;
  ShardRegistry shard_registry_;
  WorkerRegistry worker_registry_;
  Membership membership_;
  std::set<uint64_t> called_;  // of the workers that callers remember
  WaitTimer age_;              // since the start of the process, then since the run was adopted
  bool awaits_callers_ = true;

  std::optional<StepScheduler> scheduler_;  // once shard 0 has weights
  std::optional<BatchAssigner>
      assigner_;  // with it, for scripts; the dealer then deals steps alone
  bool one_has_closed_ = false;
  JobStats job_stats_;
  std::optional<RatioController> ratio_controller_;  // with compression.ratio: auto
  bool told_overwhelmed_ = false;
  bool started_ = false;
  bool first_participants_ = false;  // of a new era are still to be given, all at once
  double totals_sent_ = -1;

  std::optional<CheckpointFetch> checkpoint_fetch_;
  bool unsaved_ = false;
  double next_checkpoint_ = 0;  // its time; with a count of steps, the earliest
  int64_t checkpoint_step_ = 0;
  std::optional<int64_t> saved_position_;
  int64_t failed_checkpoints_ = 0;
  bool saved_for_leave_ = false;
  WaitTimer disk_silence_;

  std::optional<std::string> stop_;
  std::optional<Status> stop_failure_;
  std::optional<Ending> ending_;
  std::optional<EarlyStopping> early_stopping_;  // with early stopping, once there is a dealer
  bool out_of_patience_ = false;

  PeerDeadline deadline_;  // since the job last moved
  double waited_ = 0;
  bool advanced_ = false;
  double next_word_ = 0;
  double last_tick_ = 0;
};

}  // namespace weir
