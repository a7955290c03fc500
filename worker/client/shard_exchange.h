#pragma once

#include <functional>

#include "common/base/time.h"
#include "common/protocol/transport.h"
#include "worker/client/client.h"
#include "worker/client/exchange.h"

namespace weir {

// The exchange with parameter servers: a Client that waits on a Transport, which may be gRPC or
// in-process. Once the job has started, its waits are bounded by the transport's silence deadline
// and by the coordinator's step timeout.
class ShardExchange final : public Exchange {
 public:
  // Called on the training thread after each step and while waiting. Returning false makes the
  // worker leave.
  using Observer = std::function<bool(const Client& client, const TrainingMeasures& measures)>;

  // `job` and `transport` must outlive the exchange.
  ShardExchange(const Job& job, Client client, Transport& transport, Observer observer = nullptr)
      : job_(job),
        client_(std::move(client)),
        transport_(transport),
        observer_(std::move(observer)) {}

  TensorView tensor(size_t index) override { return client_.replica().tensor(index); }
  StatusOr<std::optional<Lease>> BeginStep() override;
  std::optional<Lease> NextLease() const override { return client_.NextLease(); }
  void GradientReady(size_t tensor) override { client_.replica().GradientReady(tensor); }
  Status FinishStep(const double* loss) override;
  bool is_leader() const override { return client_.slot() == 0; }
  Status StillWorking() override;
  void ReportScore(double loss, std::optional<double> accuracy) override;
  Status Close(const Status& outcome) override;
  TimeSplit& seconds() override { return seconds_; }

 private:
  // Handles messages until the client is in one of these states and no more have arrived.
  Status Await(std::initializer_list<Client::State> states);
  Status CheckJoining();
  Status Observe();
  void ReportIfDue();
  Report MakeReport(bool done);
  void Flush();

  const Job& job_;
  Client client_;
  Transport& transport_;
  Observer observer_;
  TimeSplit seconds_;
  WaitTimer joining_;  // for shard 0
  WaitTimer calling_;  // then for the others
  double next_join_log_ = 1;
  double next_report_ = 0;
  int64_t logged_mismatches_ = 0;
};

}  // namespace weir
