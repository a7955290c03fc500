#include "worker/train/trainer.h"

#include <cmath>

#include "common/base/time.h"
#include "worker/data/batch_source.h"
#include "worker/train/evaluate.h"

namespace weir {
namespace {

class Trainer {
 public:
  Trainer(const Job& job, const JobData& data, Device& device, Network network, Exchange& exchange)
      : job_(job),
        data_(data),
        network_(std::move(network)),
        exchange_(exchange),
        batches_(data.train, job.seed, job.training.batch_size, device.host_memory()) {
    for (size_t i = 0; i < data.manifest.tensors.size(); ++i) {
      const TensorView view = exchange.tensor(i);
      weights_.push_back(view.weights);
      job_weights_.push_back(view.job_weights);
      gradients_.push_back(view.gradient);
    }
  }

  Status Run() {
    while (true) {
      WEIR_ASSIGN(const std::optional<Lease> lease, exchange_.BeginStep());
      if (!lease) return OkStatus();
      if (lease->evaluate) WEIR_TRY(Test());
      WEIR_TRY(exchange_.FinishStep(TakeGradient(*lease)));
    }
  }

 private:
  const double* TakeGradient(const Lease& lease) {
    Stopwatch watch;
    const Batch& batch = batches_.Take(lease, exchange_.NextLease());
    exchange_.Spend(Activity::kData, watch.Lap());
    if (batch.rows == 0) return nullptr;
    const auto ready = std::bind_front(&Exchange::GradientReady, &exchange_);
    const double* loss = network_.Train(batch, lease.begin, weights_, gradients_, ready);
    exchange_.Spend(Activity::kCompute, watch.Lap());
    return loss;
  }

  Status Test() {
    if (!data_.test) return OkStatus();
    Stopwatch watch;
    WEIR_ASSIGN(const TestScore score,
                Evaluate(network_, job_weights_, *data_.test, job_.model.loss,
                         [this] { return exchange_.StillWorking(); }));
    if (!std::isfinite(score.loss)) return Diverged("the test loss is not finite");
    exchange_.ReportScore(score.loss, score.accuracy);
    exchange_.Spend(Activity::kEvaluate, watch.Lap());
    return OkStatus();
  }

  const Job& job_;
  const JobData& data_;
  Network network_;
  Exchange& exchange_;
  BatchSource batches_;
  std::vector<const float*> weights_;
  std::vector<const float*> job_weights_;
  std::vector<float*> gradients_;
};

}  // namespace

int64_t NetworkCapacity(const Job& job) {
  return std::max(job.training.batch_size, job.data.test ? kEvaluationRows : 1);
}

Status Train(const Job& job, const JobData& data, TrainingDevice& device, Exchange& exchange) {
  StatusOr<Network> network =
      Network::Create(job.model, data.train.inputs.width, NetworkCapacity(job), job.seed, device,
                      job.training.precision);
  if (!network.ok()) return exchange.Close(network.status());
  return exchange.Close(Trainer(job, data, *device.device, *std::move(network), exchange).Run());
}

}  // namespace weir
