// The all-gather exchange, which is Strom's. Each rank compresses its step as a worker with a
// server does. In place of a server's update, it applies the pushes of all ranks in rank order.
#include "common/base/log.h"
#include "common/base/time.h"
#include "common/job/plan.h"
#include "peer/steps.h"

namespace weir {
namespace {

class AllGatherSteps final : public Steps {
 public:
  AllGatherSteps(const Job& job, const Plan& plan, Replica replica, int rank, StateDir& state,
                 Spend spend)
      : job_(job),
        plan_(plan),
        replica_(std::move(replica)),
        rank_(rank),
        state_(state),
        spend_(std::move(spend)) {}

 private:
  std::string name() const override { return "allgather"; }
  TensorView tensor(size_t index) override { return replica_.tensor(index); }
  BlockStore& store() override { return replica_.store(); }
  CompressStats stats() const override { return replica_.stats(); }
  std::vector<ArrayKind> shared_arrays() const override { return {ArrayKind::kWeights}; }
  int64_t optimizer_steps() const override { return 0; }

  Status Resume(const RunInfo& run_info, bool altered) override {
    if (run_info.common_features.contains(kPipeline)) form_ = SparseForm::kSplit;
    const bool whole = run_info.checkpoint != 0 && state_.Load(run_info.checkpoint, replica_);
    Warn();
    if (run_info.checkpoint != 0) replica_.NoteResumed();
    replica_.TrustLocalWeights();
    return whole && !altered ? OkStatus() : store().Rebase();
  }

  void Save(const Barrier& barrier) override {
    state_.Save(barrier, rank_, replica_);
    Warn();
    if (barrier.final && rank_ == 0) replica_.WarnIfMostlyHeldBack(job_.compression);
  }

  void Begin(const Lease& lease, double rate) override { lease_ = lease, rate_ = rate; }
  void GradientReady(size_t tensor, std::optional<double> squares) override {
    replica_.GradientReady(tensor, squares);
  }

  StatusOr<Push> MakePush(const double* loss) override {
    if (lease_.count == 0) {
      replica_.PushNothing();
      return Push();
    }
    Stopwatch watch;
    const int64_t job_step = plan_.StepAt(lease_.begin);
    store().turns().Advance(job_step, job_step);
    WEIR_ASSIGN(const DecodedDeltas deltas,
                replica_.OptimizeAndCompress(loss, lease_.share, rate_));
    const Payload payload =
        deltas ? MakePayload(Encode(*deltas, store().blocks_of(0), form_, &replica_.device()))
               : nullptr;
    const StepSums& sums = replica_.stats().sums;
    spend_(Activity::kCompute, sums.queued_seconds);
    spend_(Activity::kCompress, watch.Lap() - sums.queued_seconds);
    Push push = PushOf(lease_, sums);
    push.payload = payload;
    return push;
  }

  Status Apply(std::span<Push> pushes) override {
    Stopwatch watch;
    for (const Push& push : pushes) WEIR_TRY(replica_.Apply(0, {&push.payload, 1}));
    WEIR_TRY(replica_.Acknowledge(0, 1));
    spend_(Activity::kApply, watch.Lap());
    return OkStatus();
  }

  void Warn() {
    for (const std::string& warning : state_.TakeWarnings())
      LogWarning("rank {}: {}", rank_, warning);
  }

  const Job& job_;
  Plan plan_;
  Replica replica_;
  int rank_;
  StateDir& state_;
  Spend spend_;
  Lease lease_;
  double rate_ = 0;
  SparseForm form_ = SparseForm::kInterleaved;
};

}  // namespace

StatusOr<std::unique_ptr<Steps>> MakeAllGatherSteps(const Job& job, const Manifest& manifest,
                                                    Device& device, int rank, StateDir& state,
                                                    Steps::Spend spend) {
  WEIR_ASSIGN(Replica replica, Replica::Create(job, manifest, device));
  return std::make_unique<AllGatherSteps>(job,
                                          Plan(job.training, manifest.samples, job.cluster.workers),
                                          std::move(replica), rank, state, std::move(spend));
}

}  // namespace weir
