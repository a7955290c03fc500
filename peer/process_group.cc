#include "peer/process_group.h"

#include "common/base/text.h"
#include "common/base/time.h"
#include "common/protocol/ending.h"

namespace weir {
namespace {

constexpr double kRenewSeconds = 0.25;  // well within the shortest cluster.step_timeout

End EndFor(const Status& failure) {
  return MakeEnd(absl::IsInvalidArgument(failure) ? End::Kind::kRefused : End::Kind::kFailed,
                 failure);
}

// Returns the failure of the lowest rank that reported one. The message names that rank, unless it
// is rank 0 or training has diverged.
Status FailureIn(const std::vector<MessageBatch>& batches) {
  const auto failure = [](const MessageBatch& batch) {
    const End* end = Find<End>(batch);
    if (end != nullptr && end->kind == End::Kind::kRefused)
      return WithCause(end->cause, Invalid("{}", end->reason));
    return end != nullptr && end->kind == End::Kind::kFailed
               ? WithCause(end->cause, Failed("{}", end->reason))
               : OkStatus();
  };
  for (size_t rank = 0; rank < batches.size(); ++rank) {
    Status first = failure(batches[rank]);
    if (first.ok()) continue;
    return rank == 0 || IsDivergence(first) ? first : Within(fmt::format("rank {}", rank), first);
  }
  return OkStatus();
}

}  // namespace

ProcessGroup::ProcessGroup(ClusterSpec cluster, Quit quit)
    : cluster_(std::move(cluster)),
      quit_(std::move(quit)),
      watchdog_(HUGE_VAL, [this] { GiveUp(); }) {}

StatusOr<std::unique_ptr<ProcessGroup>> ProcessGroup::Join(CommunicatorOpener open,
                                                           const ClusterSpec& cluster, Quit quit) {
  std::unique_ptr<ProcessGroup> group(new ProcessGroup(cluster, std::move(quit)));
  group->SetDeadline(cluster.start_timeout_seconds, "start_timeout");
  WEIR_ASSIGN(std::unique_ptr<Communicator> communicator, group->Guard(open));
  const std::lock_guard lock(group->mutex_);
  group->rank_info_ = communicator->rank_info();
  group->communicator_ = std::move(communicator);
  return group;
}

void ProcessGroup::Begin() { SetDeadline(cluster_.step_timeout_seconds, "step_timeout"); }

// The other ranks wait one second longer, so that rank 0 writes the summary and reports the error
// first.
void ProcessGroup::SetDeadline(double seconds, const char* key) {
  const std::lock_guard lock(mutex_);
  deadline_ = fmt::format("{} (cluster.{})", HumanSeconds(seconds), key);
  watchdog_.set_limit(seconds + (rank() == 0 ? 0 : 1));
}

void ProcessGroup::GiveUp() {
  const std::lock_guard lock(mutex_);
  if (leaving_) return quit_(*leaving_);
  const auto time_out = [&](const Status& failure) { quit_(WithCause(Cause::kTimedOut, failure)); };
  if (!communicator_)
    return time_out(Failed("the ranks have not all started within {}", deadline_));
  const int awaited = communicator_->awaited;
  const bool chained = awaited >= 0 && size() > 2 && cluster_.exchange == ExchangeType::kAllReduce;
  time_out(Failed("rank {} has waited for {} for {}{}", rank(),
                  awaited < 0 ? "the others" : fmt::format("rank {}", awaited), deadline_,
                  chained ? "; that one may be waiting for another" : ""));
}

StatusOr<std::vector<MessageBatch>> ProcessGroup::Share(const MessageBatch& own) {
  WEIR_ASSIGN(const std::vector<std::string> all,
              Guard([&] { return communicator_->Share(Pack(own)); }));
  last_shared_ = Now();
  std::vector<MessageBatch> batches(all.size());
  batches[rank()] = own;
  for (int other = 0; other < size(); ++other) {
    if (other == rank()) continue;
    WEIR_ASSIGN(batches[other], Unpack(all[other]));
    Count(std::ssize(all[rank()]), std::ssize(all[other]));
  }
  const Status failure = FailureIn(batches);
  all_know_ = !failure.ok();
  WEIR_TRY(failure);
  return batches;
}

StatusOr<std::vector<MessageBatch>> ProcessGroup::AllGather(const MessageBatch& own) {
  const auto busy = [](const MessageBatch& batch) { return Find<Wait>(batch) != nullptr; };
  while (true) {
    WEIR_ASSIGN(std::vector<MessageBatch> batches, Share(own));
    if (std::ranges::none_of(batches, busy)) return batches;
  }
}

Status ProcessGroup::StillWorking() {
  return Now() < last_shared_ + kRenewSeconds ? OkStatus() : Share({Wait()}).status();
}

bool ProcessGroup::Leave(const Status& outcome) {
  const bool fails = !outcome.ok() && !absl::IsCancelled(outcome);
  {
    const std::lock_guard lock(mutex_);
    leaving_ = fails && rank() != 0 ? Within(fmt::format("rank {}", rank()), outcome) : outcome;
  }
  if (fails && !all_know_) {
    SetDeadline(cluster_.worker_timeout_seconds, "worker_timeout");
    Share({EndFor(outcome)}).IgnoreError();
    if (!all_know_) return false;
  }
  Guard([this] { communicator_->Close(); });
  return true;
}

}  // namespace weir
