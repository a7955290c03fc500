#pragma once

#include "common/telemetry/metrics/metrics.h"
#include "server/coordinator/generation.h"
#include "server/coordinator/ratio_advice.h"
#include "server/coordinator/ratio_controller.h"
#include "server/coordinator/window_controller.h"

namespace weir {

// Runs the job from within the process of shard 0. It alone names the run, admits workers, assigns
// samples, takes checkpoints and ends the job. It holds no weights.
//
// This class passes each message to the part that needs it, starts each generation, and keeps the
// job's deadline. The parts are in CoordinatorContext, Checkpointer and Generation. Messages and
// the time go in, and all output goes to the outbox.
class Coordinator {
 public:
  // `job`, `ids` and `outbox` must outlive the coordinator. `own_shard` returns what shard 0 has
  // measured.
  Coordinator(const Job& job, OutputState output, IdGenerator& ids, Outbox& outbox,
              std::function<TrainingMeasures()> own_shard);

  // Returns whether the caller may stay linked. A failure is the reason to refuse it. After false,
  // the caller has already had its answer, or this process is ending.
  StatusOr<bool> AcceptCaller(PeerId peer, const Hello& hello);
  void Handle(PeerId peer, const Message& message, double now);
  void OnGone(PeerId peer, const End& how);
  // Adds leases and the job's progress to an update that shard 0 is about to send.
  void AddToUpdate(PeerId peer, Update& update, double now);

  // Call after any of those.
  void Advance(double now);
  // Call several times a second, and then Advance.
  void Tick(double now);

  // Ends the job at a checkpoint. If that cannot be written, training goes on, and TakeStopFailure
  // returns the reason once.
  void Stop(const std::string& reason);
  std::optional<Status> TakeStopFailure() {
    return std::exchange(context_.stop_failure, std::nullopt);
  }

  // See Checkpointer.
  void RequestSnapshot() { checkpointer_.RequestSnapshot(); }
  std::optional<StatusOr<std::string>> TakeSnapshot() { return checkpointer_.TakeSnapshot(); }
  void HoldSnapshot(const std::string& name) { checkpointer_.HoldSnapshot(name); }

  void RecordMirror(const Status& copied) { context_.control.RecordMirror(copied); }

  // When a model is due, the owner writes it and passes the result to OnModel.
  std::optional<ModelOrder> ModelDue(double now) const;
  void OnModel(const Status& written, double now);

  // Set once the process should end. `job_ended` is false if the job goes on without this process.
  const std::optional<Status>& outcome() const { return outcome_; }
  bool job_ended() const { return job_ended_; }
  void EndJob(const Status& outcome);

  JobPhase phase() const { return generation_ ? generation_->phase() : JobPhase::kStarting; }
  const RunBootstrap& bootstrap() const { return context_.bootstrap; }
  // Whether the job has ever left kStarting in this process.
  bool started() const { return context_.control.begun(); }
  JobStatus status() const;
  JobStatus Summary(const Status& outcome) const;
  Logged logged() const { return context_.scripts.logged(); }
  const TimeSplit& seconds() const { return context_.control.stats().seconds(); }

 private:
  using Worker = WorkerRegistry::Worker;

  void OnWorker(PeerId peer, Worker& worker, const Message& message, double now);
  void OnPush(Worker& worker, const Push& push, double now);
  void OnEvaluation(Generation& generation, const Evaluation& evaluation);
  void OnShard(int shard, PeerId peer, const Message& message);

  Status ChooseGeneration(double now);
  bool NewGenerationDue() const;
  void StartTraining(double now);
  void PublishMembership(double now);
  void WatchProgress(double now);

  const Generation* generation() const { return generation_ ? &*generation_ : nullptr; }
  const FinalBarrier* final_barrier() const {
    return generation_ ? generation_->final_barrier() : nullptr;
  }
  // Whether there are participants or a final barrier, so that the job is expected to move.
  bool underway() const;

  CoordinatorContext context_;
  Checkpointer checkpointer_;
  RatioAdvice ratio_advice_;
  std::optional<Generation> generation_;               // nothing in kStarting
  std::optional<RatioController> ratio_controller_;    // with compression.ratio: auto
  std::optional<WindowController> window_controller_;  // if the job's window adapts
  std::function<TrainingMeasures()> own_shard_;

  std::optional<Status> outcome_;
  bool job_ended_ = false;
  bool changed_ = true;  // something other than a push has happened since the last Advance
  bool warned_of_memory_ = false;
  double totals_sent_at_ = -1;
  double next_progress_at_ = 0;
  double last_tick_ = 0;
};

}  // namespace weir
