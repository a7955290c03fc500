// The interface between a training loop and the other machines. ShardExchange implements it with
// parameter servers, and PeerExchange with MPI.
#pragma once

#include <optional>

#include "common/protocol/messages.h"
#include "common/telemetry/metrics/metrics.h"

namespace weir {

// A tensor's arrays on the device. The pointers stay valid as long as the exchange.
struct TensorView {
  const float* weights;      // the local weights, at which the gradient is taken
  const float* job_weights;  // the replica, for evaluation
  float* gradient;
};

enum class Activity : uint8_t { kData, kCompute, kEvaluate, kCompress, kApply, kWait };

// The order of calls is (BeginStep, GradientReady for each tensor, FinishStep) until BeginStep
// returns no lease, then Close. After any failure, only Close. One thread makes all of them.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual TensorView tensor(size_t index) = 0;

  // Waits until the job's consistency allows the next step, and returns its samples. A lease may
  // have none, or ask for an evaluation first. With no lease, the job has ended.
  virtual StatusOr<std::optional<Lease>> BeginStep() = 0;

  // The lease after the current one, if it is known, so that its batch can be prepared.
  virtual std::optional<Lease> NextLease() const = 0;

  // Call when a tensor's gradient is queued. Pass the sum of its squares if that is known.
  virtual void GradientReady(size_t tensor, std::optional<double> squares) = 0;

  // `loss` is the sum over the batch, on the device. This is the step's one wait for the device.
  // For a lease without samples, neither the loss nor a gradient is read.
  virtual Status FinishStep(const double* loss) = 0;

  // Call between the batches of a long evaluation, to show that the worker is not stuck. Fails if
  // the worker should stop.
  virtual Status StillWorking() = 0;
  virtual void ReportScores(const Scores& scores) = 0;

  // Tells the job how this worker ended. After a failure the job goes on without it.
  virtual Status Close(const Status& outcome) = 0;

  // Records time that the training loop has just spent. The exchange records its own time itself.
  virtual void Spend(Activity activity, double seconds) = 0;
};

}  // namespace weir
