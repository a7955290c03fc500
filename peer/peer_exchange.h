#pragma once

#include "peer/rank_coordinator.h"
#include "worker/client/phase_timer.h"

namespace weir {

// The Exchange of a job without servers. Every rank computes the leases for itself, and the ranks
// exchange messages once in each step. For an evaluation and at the end of the job, all ranks pause
// while rank 0 does the work.
class PeerExchange final : public Exchange {
 public:
  // Called after each step. Returning false stops the job at a checkpoint.
  using Observer = std::function<bool(const TrainingMeasures& measures, int64_t skipped_steps)>;

  // `coordinator` is null on all ranks but rank 0. The objects must outlive the exchange.
  struct Parts {
    ProcessGroup& group;
    Steps& steps;
    PhaseTimer& phase_timer;
    RankCoordinator* coordinator;
    Observer observer;
  };
  PeerExchange(const Job& job, const Manifest& manifest, Parts parts);

  // Checks that all ranks have the same job. Then loads the job's checkpoint if it has one, and
  // otherwise `first_weights` if they are not empty. Every rank must call this before the first
  // step.
  Status Begin(const Identity& identity, std::span<const std::vector<float>> first_weights);

  TensorView tensor(size_t index) override { return steps_.tensor(index); }
  StatusOr<std::optional<Lease>> BeginStep() override;
  std::optional<Lease> NextLease() const override;
  void GradientReady(size_t tensor, std::optional<double> squares) override {
    steps_.GradientReady(tensor, squares);
  }
  Status FinishStep(const double* loss) override {
    return pausing_ ? FinishPause() : TakeStep(loss);
  }
  Status StillWorking() override { return group_.StillWorking(); }
  void ReportScores(const Scores& scores) override { scores_ = scores; }
  Status Close(const Status& outcome) override { return outcome.ok() ? ended_.value() : outcome; }
  void Spend(Activity activity, double seconds) override {
    phase_timer_.Spend(activity, seconds, report_);
  }

 private:
  // Loads the checkpoint. Returns whether a shard's residual was added to the weights.
  StatusOr<bool> Restore();
  int64_t RoundEnd(int64_t position) const;
  Lease LeaseAt(int64_t position) const;
  StatusOr<std::vector<MessageBatch>> AllGather(const MessageBatch& own);
  Report TakeReport();

  Status TakeStep(const double* loss);
  MessageBatch StepMessages(Push push, int64_t next);
  Status Count(std::span<const Push> pushes);
  Status CompareWeights(const std::vector<MessageBatch>& batches) const;
  Status FinishPause();

  const Job& job_;
  const Manifest& manifest_;
  Plan plan_;
  ProcessGroup& group_;
  Steps& steps_;
  PhaseTimer& phase_timer_;
  RankCoordinator* coordinator_;
  Observer observer_;

  int64_t position_ = 0;  // where the current step begins
  int64_t steps_taken_ = 0;
  bool pausing_ = false;
  bool must_leave_ = false;
  bool leaving_ = false;  // whether any rank has said that it must leave
  std::optional<Scores> scores_;
  std::optional<Status> ended_;

  Report report_;
  double next_report_ = 0;
  std::optional<double> loss_;
  int64_t skipped_steps_ = 0;
  int skips_in_a_row_ = 0;
};

}  // namespace weir
