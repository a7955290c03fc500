#include "server/coordinator/sample_policy.h"

#include "common/base/text.h"
#include "common/protocol/ending.h"
#include "server/coordinator/batch_assigner.h"

namespace weir {
namespace {

StepScheduler MakeScheduler(const CoordinatorContext& context, int64_t position) {
  return {context.job, context.bootstrap.run_info().manifest.value(), position};
}

// For built-in workers.
class SamplesWithSteps final : public SamplePolicy {
 public:
  explicit SamplesWithSteps(const CoordinatorContext& context)
      : SamplePolicy(MakeScheduler(context, context.bootstrap.recovery_state().position)),
        context_(context) {}

  int64_t position() const override { return scheduler().position(); }
  int64_t step() const override {
    return scheduler().plan().StepAt(scheduler().first_unassigned());
  }
  bool complete() const override {
    return context_.control.out_of_patience() ||
           scheduler().done_samples() >= scheduler().plan().total_samples();
  }
  void Describe(JobStatus& status) const override {
    DescribeProgress(scheduler().plan(), scheduler().done_samples(), status);
  }

  // In sync mode all shards and workers save their state after the same step, the last one that is
  // assigned. In the other modes each shard saves what it has, which includes all that is done.
  int64_t BarrierStep() const override {
    const bool in_step = context_.job.consistency.mode == Mode::kSync && !scheduler().empty();
    return in_step ? scheduler().last_step() : 0;
  }
  int64_t PositionAt(const Barrier& barrier) const override {
    return barrier.step > 0 ? scheduler().first_unassigned() : position();
  }
  int64_t PositionLimit() const override { return scheduler().first_unassigned(); }

 private:
  const CoordinatorContext& context_;
};

// For scripts. The scheduler's positions only count steps, so it always starts at 0.
class SamplesOnRequest final : public SamplePolicy {
 public:
  explicit SamplesOnRequest(CoordinatorContext& context)
      : SamplePolicy(MakeScheduler(context, 0)),
        context_(context),
        assigner_(context.job, context.bootstrap.recovery_state().position,
                  context.bootstrap.recovery_state().progress) {}

  void OnMessage(PeerId peer, const Worker& worker, const Message& message,
                 bool recorded) override {
    if (const auto* push = std::get_if<Push>(&message)) {
      assigner_.OnPush(worker.id, *push, recorded ? scheduler().size() : 0,
                       scheduler().DoneOf(worker.id));
    } else if (const auto* join_request = std::get_if<JoinRequest>(&message)) {
      assigner_.OnJoinRequest(worker.id, *join_request);
      if (join_request->closed) context_.stall.NoteActivity();
    } else if (const auto* request = std::get_if<BatchRequest>(&message)) {
      if (request->generation != context_.bootstrap.run_info().generation) return;
      if (const Status fits = assigner_.OnRequest(worker.id, *request); !fits.ok()) {
        context_.outbox.Warn(
            fmt::format("refused {}: {}", weir::Describe(worker.identity), Reason(fits)));
        return context_.outbox.Send(peer, MakeEnd(End::Kind::kUnfit, fits));
      }
    }
    Advance();
  }

  void OnWorkerGone(uint64_t worker) override { assigner_.Remove(worker); }

  void Advance() override {
    for (auto& [worker, grant] : assigner_.Assign(scheduler().participants())) {
      if (const std::optional<PeerId> peer = context_.members.workers().PeerOf(worker))
        context_.outbox.Send(*peer, std::move(grant));
    }
  }

  void Tick(double now) override {
    WorkerRegistry& workers = context_.members.workers();
    for (const uint64_t worker : assigner_.Recall(now)) {
      const std::optional<PeerId> peer = workers.PeerOf(worker);
      if (!peer) continue;
      context_.outbox.Warn(fmt::format(
          "others get the batches of {}, for which they have waited {} (cluster.step_timeout)",
          weir::Describe(workers.Find(*peer)->identity),
          HumanSeconds(context_.job.cluster.step_timeout_seconds)));
    }
  }

  int64_t position() const override { return assigner_.position(); }
  int64_t step() const override { return assigner_.progress().whole_steps(); }
  bool complete() const override { return context_.members.AllClosed(); }
  std::optional<Progress> progress() const override { return assigner_.progress(); }
  void Describe(JobStatus& status) const override {
    DescribeProgress(assigner_.progress(), status);
  }
  bool runs_user_code() const override { return true; }

 private:
  CoordinatorContext& context_;
  BatchAssigner assigner_;
};

}  // namespace

std::unique_ptr<SamplePolicy> MakeSamplePolicy(CoordinatorContext& context) {
  if (context.job.scripted) return std::make_unique<SamplesOnRequest>(context);
  return std::make_unique<SamplesWithSteps>(context);
}

}  // namespace weir
