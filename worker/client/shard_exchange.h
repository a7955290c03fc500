#pragma once

#include <functional>

#include "common/protocol/transport.h"
#include "worker/client/client.h"
#include "worker/client/phase_timer.h"

namespace weir {

// The Exchange for jobs with parameter servers. It runs a Client over a Transport, and blocks where
// the client has to wait. The client's or the coordinator's deadline bounds every wait.
class ShardExchange final : public Exchange {
 public:
  // Called on the training thread after each step and while waiting. Returning false makes the
  // worker leave.
  using Observer = std::function<bool(const Client& client, const TrainingMeasures& measures)>;

  // `job`, `client`, `transport`, and `trace` and `energy` unless null, must outlive the exchange.
  ShardExchange(const Job& job, Client& client, Transport& transport, Observer observer = nullptr,
                Trace* trace = nullptr, EnergyMeter* energy = nullptr)
      : job_(job),
        client_(client),
        transport_(transport),
        observer_(std::move(observer)),
        phase_timer_(trace, energy) {
    client.push_writer().set_flush([this] { Flush(); });
  }
  ShardExchange(const ShardExchange&) = delete;
  ~ShardExchange() override { client_.push_writer().set_flush(nullptr); }

  TensorView tensor(size_t index) override { return client_.replica().tensor(index); }
  StatusOr<std::optional<Lease>> BeginStep() override;
  std::optional<Lease> NextLease() const override { return client_.NextLease(); }
  void GradientReady(size_t tensor, std::optional<double> squares) override {
    client_.replica().GradientReady(tensor, squares);
  }
  Status FinishStep(const double* loss) override;
  Status StillWorking() override;
  void ReportScores(const Scores& scores) override;
  Status Close(const Status& outcome) override;
  void Spend(Activity activity, double seconds) override {
    phase_timer_.Spend(activity, seconds, client_.report());
  }

  // These three are for an owner that drives the client itself. Await handles messages until
  // `advance`, which is called whenever no more are waiting, returns true.
  Status Await(const std::function<StatusOr<bool>()>& advance);
  void NoteStep();
  void Flush();

  // Looks rows up in the middle of a script's step. It keeps all other messages for later, so that
  // no update changes the weights between the forward and the backward pass. Returns false if the
  // rows may not come until those messages are handled, as after a lost link.
  StatusOr<bool> TryLookUp(const IdsAndRows& wanted);

 private:
  // Handles a message, if one comes within `wait` seconds, and returns whether one did.
  StatusOr<bool> Receive(double wait);
  Status Observe();
  void ReportIfDue();

  const Job& job_;
  Client& client_;
  Transport& transport_;
  Observer observer_;
  PhaseTimer phase_timer_;

  std::deque<Envelope> deferred_;  // by TryLookUp
  double next_tick_ = 0;
  double next_report_ = 0;
};

}  // namespace weir
