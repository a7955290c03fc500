#include "peer/peer_exchange.h"

#include "common/base/log.h"
#include "common/protocol/ending.h"
#include "common/protocol/negotiation.h"

namespace weir {
namespace {

constexpr double kReportSeconds = 0.4;
constexpr int64_t kStepsPerCheck = 32;

// Adds the residual to the weights, which are both float32 arrays. Returns whether any of the
// residual was not zero.
bool AddResidual(std::string_view residual, std::string& weights) {
  bool altered = false;
  for (size_t at = 0; at < std::min(residual.size(), weights.size()); at += sizeof(float)) {
    std::array<float, 2> pair{};
    std::memcpy(pair.data(), &weights[at], sizeof(float));
    std::memcpy(&pair[1], &residual[at], sizeof(float));
    altered = altered || pair[1] != 0;
    pair[0] += pair[1];
    std::memcpy(&weights[at], pair.data(), sizeof(float));
  }
  return altered;
}

}  // namespace

PeerExchange::PeerExchange(const Job& job, const Manifest& manifest, Parts parts)
    : job_(job),
      manifest_(manifest),
      plan_(job.training, manifest.samples, parts.group.size()),
      group_(parts.group),
      steps_(parts.steps),
      phase_timer_(parts.phase_timer),
      coordinator_(parts.coordinator),
      observer_(std::move(parts.observer)) {}

Status PeerExchange::Begin(const Identity& identity,
                           std::span<const std::vector<float>> first_weights) {
  WEIR_ASSIGN(std::vector<MessageBatch> all,
              group_.AllGather({Hello{.settings = AgreedSettings(job_),
                                      .manifest = manifest_,
                                      .identity = identity,
                                      .features = job_.features}}));
  WEIR_ASSIGN(const MessageBatch start_messages,
              coordinator_ != nullptr ? coordinator_->StartGeneration(all) : MessageBatch());
  WEIR_ASSIGN(all, group_.AllGather(start_messages));
  const auto& run_info = std::get<RunInfo>(all[0].at(0));
  WEIR_TRY(CheckAnswer(job_.features, run_info.features, "rank 0"));
  position_ = std::get<Update>(all[0].at(1)).position;
  bool altered = false;
  if (run_info.origin == RunInfo::Origin::kCheckpoint) {
    WEIR_ASSIGN(altered, Restore());
  } else if (!first_weights.empty()) {
    WEIR_TRY(steps_.store().WriteWeights(first_weights));
  }
  WEIR_TRY(steps_.Resume(run_info, altered));
  WEIR_TRY(group_.AllGather({}).status());
  group_.Begin();
  phase_timer_.BeginSteps();
  if (coordinator_ != nullptr) coordinator_->Begin();
  // A checkpoint is taken before the evaluation of its step, so that evaluation may still be due.
  const bool due = position_ > 0 && plan_.StepAt(position_) % plan_.eval_every() == 0;
  pausing_ = position_ >= plan_.total_samples() || (due && manifest_.evaluates());
  return OkStatus();
}

// Rank 0 reads the checkpoint and sends it to the others, so only it needs the file. A checkpoint
// from a job with servers may have a shard's residual. No rank would ever publish that, so it is
// added to the weights here.
StatusOr<bool> PeerExchange::Restore() {
  std::vector<ArrayKind> arrays = steps_.shared_arrays();
  arrays.push_back(ArrayKind::kResidual);
  bool altered = false;
  for (size_t id = 0; id < steps_.store().blocks().size(); ++id) {
    MessageBatch own;
    for (size_t i = 0; coordinator_ != nullptr && i < arrays.size(); ++i) {
      WEIR_ASSIGN(own.emplace_back(), coordinator_->Read(id, arrays[i]));
    }
    WEIR_ASSIGN(const std::vector<MessageBatch> all, group_.AllGather(own));
    const auto bytes_at = [&](size_t i) {
      return Bytes(std::get<BlockData>(all[0].at(i)).payload);
    };
    for (size_t i = 0; i + 1 < arrays.size(); ++i) {
      std::string bytes(bytes_at(i));
      if (i == 0) altered = AddResidual(bytes_at(arrays.size() - 1), bytes) || altered;
      if (i == 0 || !bytes.empty()) WEIR_TRY(steps_.store().Write(id, arrays[i], bytes));
    }
  }
  return altered;
}

// Returns the end of the step that begins at `position`. As with servers, a step never crosses the
// end of an epoch.
int64_t PeerExchange::RoundEnd(int64_t position) const {
  return std::min({position + job_.training.batch_size * group_.size(),
                   (position / plan_.samples() + 1) * plan_.samples(), plan_.total_samples()});
}

Lease PeerExchange::LeaseAt(int64_t position) const {
  const int64_t batch = job_.training.batch_size;
  const int64_t begin = position + batch * group_.rank();
  const int64_t count = std::clamp<int64_t>(RoundEnd(position) - begin, 0, batch);
  if (count == 0) return {};
  return {begin, count,
          static_cast<float>(count) / static_cast<float>(RoundEnd(position) - position)};
}

StatusOr<std::optional<Lease>> PeerExchange::BeginStep() {
  if (ended_) return std::nullopt;
  // A launcher allows little time after its signal, so the evaluation is skipped when leaving.
  if (pausing_) return Lease{.evaluate = group_.rank() == 0 && manifest_.evaluates() && !leaving_};
  const Lease lease = LeaseAt(position_);
  steps_.Begin(lease, plan_.RateAt(position_));
  return lease;
}

std::optional<Lease> PeerExchange::NextLease() const {
  const Lease next = LeaseAt(pausing_ ? position_ : RoundEnd(position_));
  return next.count > 0 ? std::optional(next) : std::nullopt;
}

StatusOr<std::vector<MessageBatch>> PeerExchange::AllGather(const MessageBatch& own) {
  Stopwatch watch;
  StatusOr<std::vector<MessageBatch>> all = group_.AllGather(own);
  Spend(Activity::kWait, watch.Lap());
  const Traffic traffic = group_.traffic();
  report_.bytes_pushed = traffic.sent;
  report_.bytes_pulled = traffic.received;
  return all;
}

Report PeerExchange::TakeReport() {
  next_report_ = Now() + kReportSeconds;
  return report_;
}

// Returns this rank's messages for the step that ends at `next`. Rank 0 announces a barrier in a
// Membership message.
MessageBatch PeerExchange::StepMessages(Push push, int64_t next) {
  MessageBatch own = {std::move(push)};
  if (Now() >= next_report_) own.emplace_back(TakeReport());
  if (must_leave_) own.emplace_back(LeaveMessage(ToldToLeave()));
  if (steps_taken_ % kStepsPerCheck == 0) {
    const size_t block = steps_taken_ / kStepsPerCheck % steps_.store().blocks().size();
    own.emplace_back(Update{.checksums = {{block, steps_.store().Checksum(block)}}});
  }
  if (const std::optional<Barrier> barrier =
          coordinator_ != nullptr ? coordinator_->BarrierAfter(next) : std::nullopt)
    own.emplace_back(Membership{.barrier = *barrier});
  return own;
}

Status PeerExchange::TakeStep(const double* loss) {
  const int64_t next = RoundEnd(position_);
  WEIR_ASSIGN(Push push, steps_.MakePush(loss));
  WEIR_ASSIGN(const std::vector<MessageBatch> all, AllGather(StepMessages(std::move(push), next)));
  WEIR_TRY(CompareWeights(all));
  std::vector<Push> pushes;
  for (const MessageBatch& batch : all) {
    pushes.push_back(std::get<Push>(batch.at(0)));
    leaving_ = leaving_ || Find<End>(batch) != nullptr;
  }
  WEIR_TRY(steps_.Apply(pushes));
  if (coordinator_ != nullptr) coordinator_->Record(all, pushes, next);
  WEIR_TRY(Count(pushes));

  const auto evaluations = [&](int64_t at) { return plan_.StepAt(at) / plan_.eval_every(); };
  const auto* announcement = Find<Membership>(all[0]);
  pausing_ = leaving_ || next >= plan_.total_samples() ||
             (announcement != nullptr && announcement->barrier.final) ||
             (manifest_.evaluates() && evaluations(next) > evaluations(position_));
  position_ = next;
  if (announcement == nullptr || announcement->barrier.final) return OkStatus();
  steps_.Save(announcement->barrier);
  return coordinator_ != nullptr ? coordinator_->Save(announcement->barrier, steps_) : OkStatus();
}

Status PeerExchange::Count(std::span<const Push> pushes) {
  const Push& own = pushes[group_.rank()];
  ++steps_taken_;
  if (own.samples > 0) {
    ++report_.steps;
    report_.samples += own.samples;
    loss_ = own.loss;
  }
  skipped_steps_ += own.skipped ? 1 : 0;
  must_leave_ = !observer_({report_.steps, report_.samples, loss_, report_.bytes_pushed,
                            report_.bytes_pulled, steps_.stats(), 0, report_.seconds},
                           skipped_steps_);
  skips_in_a_row_ = std::ranges::any_of(pushes, &Push::skipped) ? skips_in_a_row_ + 1 : 0;
  if (skips_in_a_row_ == 1 && group_.rank() == 0)
    LogWarning("skipped samples of the step from position {}: a loss or a gradient is not finite",
               position_);
  return CheckSkips(skips_in_a_row_, /*scripted=*/false);
}

// The weights can differ only through a hardware fault, or if the ranks read different files for
// model.init_from.
Status PeerExchange::CompareWeights(const std::vector<MessageBatch>& batches) const {
  if (Find<Update>(batches[0]) == nullptr) return OkStatus();
  const auto checksum = [&](int rank) {
    const auto* update = Find<Update>(batches[rank]);
    return update != nullptr ? update->checksums.at(0) : Checksum();
  };
  for (int rank = 1; rank < group_.size(); ++rank) {
    if (checksum(rank).value != checksum(0).value)
      return Failed("the weights of rank {} differ from those of rank 0, in block {}", rank,
                    checksum(0).block);
  }
  return OkStatus();
}

Status PeerExchange::FinishPause() {
  pausing_ = false;
  WEIR_ASSIGN(std::vector<MessageBatch> all, AllGather({TakeReport()}));
  MessageBatch decision;
  if (coordinator_ != nullptr) {
    coordinator_->Record(all, {}, position_);
    WEIR_ASSIGN(
        const std::optional<Barrier> barrier,
        coordinator_->DecideAtPause(std::exchange(scores_, std::nullopt), leaving_, steps_));
    if (barrier) decision.emplace_back(Membership{.barrier = *barrier});
  }
  WEIR_ASSIGN(all, AllGather(decision));
  const auto* announcement = Find<Membership>(all[0]);
  if (announcement == nullptr) return OkStatus();

  steps_.Save(announcement->barrier);
  WEIR_ASSIGN(const bool ends,
              coordinator_ != nullptr
                  ? coordinator_->TryFinish(announcement->barrier, leaving_, steps_)
                  : false);
  WEIR_ASSIGN(const std::vector<MessageBatch> last,
              AllGather(ends ? MessageBatch{JobEnd(OkStatus())} : MessageBatch()));
  if (Find<End>(last[0]) != nullptr)
    ended_ = leaving_ && position_ < plan_.total_samples() ? ToldToLeave() : OkStatus();
  return OkStatus();
}

}  // namespace weir
