#pragma once

#include "common/job/plan.h"
#include "common/protocol/outbox.h"
#include "worker/client/replica.h"

namespace weir {

// What a script's optimizer has done to its tensors since the script's last step.
struct ScriptMove {
  enum class Kind : uint8_t {
    kNone,     // nothing, so the push is empty
    kTaken,    // a step
    kSkipped,  // a step whose gradient or buffers were not finite
  };
  Kind kind = Kind::kNone;
  std::vector<Lease> used;  // the batches that it trained on
  ScriptNotes notes;
  int64_t staleness = 0;
  float seconds = 0;
  bool may_lead = true;            // Participation::MayLead when the step began
  std::vector<RowGradients> rows;  // from TableClient::Encode
};

// Turns each of a worker's steps into a push, and keeps the worker's counts. It knows nothing of
// links or of when a step is allowed.
class Stepper {
 public:
  // The push of one step. The caller sets its incarnation and its step number.
  struct Result {
    Push push;
    DecodedDeltas deltas;  // null if the push is empty
  };

  // All arguments must outlive the stepper. Warnings go to the outbox.
  Stepper(const Job& job, Replica& replica, Outbox& outbox)
      : job_(job), replica_(replica), outbox_(outbox) {}

  // The plan gives the learning rate. It is known once the coordinator has named the run.
  void set_plan(const Plan& plan) { plan_ = plan; }
  const std::optional<Plan>& plan() const { return plan_; }
  // With compression.ratio: auto, follows the coordinator's choice.
  Status SetRatio(float ratio);
  float ratio() const { return ratio_; }

  void Begin(const Lease& lease, int64_t staleness, double now);
  // The lease of the step that has begun and is not finished, if any.
  const std::optional<Lease>& lease() const { return lease_; }
  // Ends the step without a push.
  void Cancel() { lease_.reset(); }

  // For the built-in trainer, whose gradient is in the replica. `loss` is on the device.
  StatusOr<Result> Finish(const double* loss, double now, const EarlyParts& early);
  // For a script. Changes to exact tensors count only if the worker `leads`.
  StatusOr<Result> Finish(const ScriptMove& move, bool leads, const EarlyParts& early);
  // Fails once too many steps in a row were not finite, or too many were refused.
  Status CheckSkips() const;

  Report& report() { return report_; }
  const Report& report() const { return report_; }
  float last_share() const { return last_share_; }
  float last_seconds() const { return last_seconds_; }
  int64_t skipped_steps() const { return skipped_steps_; }
  int64_t refused_pushes() const { return refused_pushes_; }
  TrainingMeasures Measures() const;

 private:
  Status CompressGradient(const Lease& lease, const double* loss, const EarlyParts& early,
                          Result& result);
  void NoteTaken(int64_t samples);
  void NoteSkipped(Push& push, const std::string& warning);
  // Returns whether the replica has refused the step.
  bool NoteIfRefused(Push& push);
  void AddRatio(Push& push);

  const Job& job_;
  Replica& replica_;
  Outbox& outbox_;
  std::optional<Plan> plan_;
  float ratio_ = 0;  // 0 unless the coordinator chooses it
  TimeSplit seconds_at_push_;

  std::optional<Lease> lease_;
  double began_ = 0;
  int64_t staleness_ = 0;

  Report report_;
  std::optional<double> last_loss_;
  float last_share_ = 1;
  float last_seconds_ = 0;
  int skips_in_a_row_ = 0;
  int64_t skipped_steps_ = 0;
  int64_t refused_pushes_ = 0;
  std::deque<int64_t> refused_at_;  // the steps of the recent refusals
};

}  // namespace weir
