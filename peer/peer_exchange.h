#pragma once

#include "peer/rank_coordinator.h"
#include "worker/client/phase_timer.h"

namespace weir {

// The exchange without servers. All ranks work out the same leases, and meet once a step. For an
// evaluation and for the end they pause, and rank 0 does the work.
class PeerExchange final : public Exchange {
 public:
  // Called after each step. Returning false stops the job at a checkpoint.
  using Observer = std::function<bool(const TrainingMeasures& measures, int64_t skipped_steps)>;

  // Only rank 0 has a secretary. What these refer to must outlive the exchange.
  struct Parts {
    ProcessGroup& group;
    Steps& steps;
    PhaseTimer& phase_timer;
    RankCoordinator* coordinator;
    Observer observer;
  };
  PeerExchange(const Job& job, const Manifest& manifest, Parts parts);

  // Agrees on the job, and takes its checkpoint or else `first_weights`, if there are any.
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
  // Returns whether a shard's residual has gone into the weights.
  StatusOr<bool> Restore();
  int64_t RoundEnd(int64_t position) const;
  Lease LeaseAt(int64_t position) const;
  StatusOr<std::vector<MessageBatch>> Meet(const MessageBatch& own);
  Report Reported();

  Status TakeStep(const double* loss);
  MessageBatch Words(Push push, int64_t next);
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

  int64_t position_ = 0;  // where the present step begins
  int64_t steps_taken_ = 0;
  bool pausing_ = false;
  bool must_leave_ = false;
  bool leaving_ = false;  // some rank must
  std::optional<Scores> scores_;
  std::optional<Status> ended_;

  Report report_;
  double next_report_ = 0;
  std::optional<double> loss_;
  int64_t skipped_steps_ = 0;
  int skips_in_a_row_ = 0;
};

}  // namespace weir
