// The all-reduce exchange. Every rank gets the sum of the gradients, and runs the optimizer that a
// shard would otherwise run.
#include "common/base/time.h"
#include "peer/gradient_sum.h"
#include "peer/steps.h"

namespace weir {
namespace {

class AllReduceSteps final : public Steps {
 public:
  AllReduceSteps(const Job& job, Device& device, int ranks, Spend spend)
      : job_(job), device_(device), ranks_(ranks), spend_(std::move(spend)) {}

  Status Open(const Manifest& manifest, ProcessGroup& group) {
    WEIR_ASSIGN(store_, BlockStore::Create(job_, manifest, BlockStore::kAllShards, device_));
    WEIR_ASSIGN(squares_, device_.Allocate<double>(1));
    for (size_t i = 0; i < manifest.tensors.size(); ++i)
      gradients_.emplace_back(tensor(i).gradient, manifest.tensors[i].size());
    WEIR_ASSIGN(reduce_, AllReduce::Create(job_.cluster.algorithm,
                                           job_.compression.type == CompressionType::kBf16, group,
                                           device_, *comm_));
    sum_ = std::make_unique<GradientSum>(gradients_, /*overlap=*/!clips(), *reduce_, *comm_);
    return OkStatus();
  }

 private:
  std::string name() const override { return "allreduce by " + reduce_->name(); }
  TensorView tensor(size_t index) override {
    const BlockArrays& arrays = store_->arrays(FirstBlockOf(store_->blocks(), index));
    return {arrays.weights, arrays.weights, arrays.gradient};
  }
  BlockStore& store() override { return *store_; }
  CompressStats stats() const override { return {.density = 1}; }

  std::vector<ArrayKind> shared_arrays() const override {
    return SavedArrays(job_, StoreRole::kShard);
  }
  int64_t optimizer_steps() const override { return optimizer_steps_; }
  Status Resume(const RunInfo& run_info, bool /*altered*/) override {
    optimizer_steps_ = run_info.optimizer_steps;
    return OkStatus();
  }
  void Save(const Barrier& /*barrier*/) override {}

  // When all ranks have equal batches the weight is exactly 1, which saves a pass over the
  // gradient. The optimizer then divides by the number of ranks.
  void Begin(const Lease& lease, double rate) override {
    lease_ = lease, rate_ = rate;
    const auto ranks = static_cast<float>(ranks_);
    weight_ = lease.share == 1 / ranks ? 1 : lease.share * ranks;
    sum_->Begin(weight_);
  }

  void GradientReady(size_t tensor, std::optional<double> /*squares*/) override {
    if (!clips()) sum_->Ready(tensor);
  }

  StatusOr<Push> MakePush(const double* loss) override {
    Stopwatch watch;
    StepSums sums;
    if (lease_.count > 0) device_.Download(&sums.loss, loss, sizeof(double));
    if (lease_.count > 0 && clips()) Clip(sums);
    const Status computed = device_.Wait();
    spend_(Activity::kCompute, watch.Lap());
    WEIR_TRY(sum_->Finish());
    WEIR_TRY(computed);
    spend_(Activity::kWait, watch.Lap());
    return lease_.count > 0 ? PushOf(lease_, sums) : Push();
  }

  // A gradient that is not finite on one rank makes the sum not finite, so all ranks skip the step.
  Status Apply(std::span<Push> pushes) override {
    bool taken = std::ranges::none_of(pushes, &Push::skipped);
    if (taken) {
      Stopwatch watch;
      OptimizerStep step = MakeOptimizerStep(job_.training.optimizer, optimizer_steps_ + 1, rate_);
      step.gradient_scale = 1 / static_cast<float>(ranks_);
      step.guard.gradient_squares = SumSquares();
      DeltaSet none;
      WEIR_ASSIGN(const CompressStats stats, store_->Compress(step, none));
      taken = stats.sums.finite();
      spend_(Activity::kApply, watch.Lap());
    }
    optimizer_steps_ += taken ? 1 : 0;
    for (Push& push : pushes) {
      if (!taken && push.samples > 0) push = {.skipped = true};
    }
    return OkStatus();
  }

  // Each rank clips its own gradient, as it would with a server. That needs the whole gradient's
  // norm, so with clipping no bucket is sent during the backward pass.
  bool clips() const { return job_.training.clip_norm > 0; }
  void Clip(StepSums& sums) {
    constexpr double kZero = 0;
    device_.Download(&sums.gradient_squares, SumSquares(), sizeof(double));
    device_.Upload(squares_.get(), &kZero, sizeof(double));
    OptimizerStep step{.guard = {.clip_norm = job_.training.clip_norm}};
    step.Clip(sums);
    sum_->Begin(weight_ * step.gradient_scale);
  }

  double* SumSquares() {
    for (const std::span<float> gradient : gradients_)
      device_.delta_kernels().AddSquares(gradient.data(), gradient.size(), squares_.get(), nullptr);
    return squares_.get();
  }

  const Job& job_;
  Device& device_;
  int ranks_;
  Spend spend_;
  std::unique_ptr<BlockStore> store_;
  DeviceArray<double> squares_;
  std::vector<std::span<float>> gradients_;
  std::unique_ptr<CommStream> comm_ = device_.OpenCommStream();
  std::unique_ptr<AllReduce> reduce_;
  std::unique_ptr<GradientSum> sum_;
  int64_t optimizer_steps_ = 0;
  Lease lease_;
  double rate_ = 0;
  float weight_ = 1;
};

}  // namespace

StatusOr<std::unique_ptr<Steps>> MakeAllReduceSteps(const Job& job, const Manifest& manifest,
                                                    Device& device, ProcessGroup& group,
                                                    Steps::Spend spend) {
  auto steps = std::make_unique<AllReduceSteps>(job, device, group.size(), std::move(spend));
  WEIR_TRY(steps->Open(manifest, group));
  return steps;
}

}  // namespace weir
