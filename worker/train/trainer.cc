#include "worker/train/trainer.h"

#include <cmath>

#include "common/base/time.h"
#include "common/job/divergence.h"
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
        preloads_(!device.is_host()),
        batches_(data.train, job.seed, std::min(job.training.batch_size, data.train.rows()),
                 device.host_memory()) {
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
      const double* loss = TakeGradient(*lease);
      Stopwatch watch;
      if (preloads_ && loss != nullptr) PreloadNextBatch();
      WEIR_TRY(exchange_.FinishStep(loss));
      device_seconds_ = watch.Lap();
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

  // It waits for the batch only while the device should still have work, so the wait counts as
  // computing.
  void PreloadNextBatch() {
    const std::optional<Lease> next = exchange_.NextLease();
    if (!next || next->count == 0) return;
    Stopwatch watch;
    if (const Batch* batch = batches_.AwaitNext(device_seconds_ / 2))
      network_.Preload(*batch, next->begin);
    exchange_.Spend(Activity::kCompute, watch.Lap());
  }

  Status Test() {
    Stopwatch watch;
    Scores scores;
    WEIR_TRY(Score("test", data_.test, scores.test_loss, scores.test_accuracy));
    WEIR_TRY(
        Score("validation", data_.validation, scores.validation_loss, scores.validation_accuracy));
    exchange_.ReportScores(scores);
    exchange_.Spend(Activity::kEvaluate, watch.Lap());
    return OkStatus();
  }

  Status Score(const std::string& name, const std::optional<Dataset>& data,
               std::optional<double>& loss, std::optional<double>& accuracy) {
    if (!data) return OkStatus();
    WEIR_ASSIGN(const TestScore score, Evaluate(network_, job_weights_, *data, job_.model.loss,
                                                [this] { return exchange_.StillWorking(); }));
    if (!std::isfinite(score.loss)) return Diverged("the " + name + " loss is not finite");
    loss = score.loss;
    accuracy = score.accuracy;
    return OkStatus();
  }

  const Job& job_;
  const JobData& data_;
  Network network_;
  Exchange& exchange_;
  bool preloads_;
  double device_seconds_ = 0;  // how long the last step went on after its layers were queued
  BatchSource batches_;
  std::vector<const float*> weights_;
  std::vector<const float*> job_weights_;
  std::vector<float*> gradients_;
};

}  // namespace

int64_t NetworkCapacity(const Job& job, int64_t inputs, int64_t samples) {
  const int64_t batch = job.training.batch_size;
  const bool evaluates = job.data.test || job.data.validates();
  return std::max(samples > 0 ? std::min(batch, samples) : batch,
                  evaluates ? EvaluationRows(job.model, inputs) : 1);
}

Status Train(const Job& job, const JobData& data, TrainingDevice& device, Exchange& exchange) {
  const int64_t inputs = data.train.width();
  StatusOr<Network> network =
      Network::Create(job.model, inputs, NetworkCapacity(job, inputs, data.train.rows()), job.seed,
                      device, job.training.precision);
  if (!network.ok()) return exchange.Close(network.status());
  return exchange.Close(Trainer(job, data, *device.device, *std::move(network), exchange).Run());
}

}  // namespace weir
