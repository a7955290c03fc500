#include "peer/team.h"

#include "common/base/text.h"
#include "common/base/time.h"
#include "common/protocol/ending.h"

namespace weir {
namespace {

constexpr double kWordSeconds = 0.25;  // well within the shortest cluster.step_timeout

End Verdict(const Status& failure) {
  return {absl::IsInvalidArgument(failure) ? End::Kind::kRefused : End::Kind::kFailed,
          Reason(failure)};
}

// A failure that every rank has is the job's, and any other is said with its rank.
Status FailureIn(const std::vector<Parcel>& parcels) {
  const auto failure = [](const Parcel& parcel) {
    const End* end = Find<End>(parcel);
    if (end != nullptr && end->kind == End::Kind::kRefused) return Invalid("{}", end->reason);
    return end != nullptr && end->kind == End::Kind::kFailed ? Failed("{}", end->reason)
                                                             : OkStatus();
  };
  for (size_t rank = 0; rank < parcels.size(); ++rank) {
    Status first = failure(parcels[rank]);
    if (first.ok()) continue;
    return rank == 0 || IsDivergence(first) ? first : Within(fmt::format("rank {}", rank), first);
  }
  return OkStatus();
}

}  // namespace

Team::Team(ClusterSpec cluster, Quit quit)
    : cluster_(std::move(cluster)),
      quit_(std::move(quit)),
      watchdog_(HUGE_VAL, [this] { GiveUp(); }) {}

StatusOr<std::unique_ptr<Team>> Team::Join(FabricOpener open, const ClusterSpec& cluster,
                                           Quit quit) {
  std::unique_ptr<Team> team(new Team(cluster, std::move(quit)));
  team->SetDeadline(cluster.start_timeout_seconds, "start_timeout");
  WEIR_ASSIGN(std::unique_ptr<Fabric> fabric, team->Guard(open));
  const std::lock_guard lock(team->mutex_);
  team->seat_ = fabric->seat();
  team->fabric_ = std::move(fabric);
  return team;
}

void Team::Begin() { SetDeadline(cluster_.step_timeout_seconds, "step_timeout"); }

// The others give rank 0 a second to write the summary and speak first.
void Team::SetDeadline(double seconds, const char* key) {
  const std::lock_guard lock(mutex_);
  deadline_ = fmt::format("{} (cluster.{})", HumanSeconds(seconds), key);
  watchdog_.set_limit(seconds + (rank() == 0 ? 0 : 1));
}

void Team::GiveUp() {
  const std::lock_guard lock(mutex_);
  if (leaving_) return quit_(*leaving_);
  if (!fabric_) return quit_(Failed("the ranks have not all started within {}", deadline_));
  const int awaited = fabric_->awaited;
  const bool chained = awaited >= 0 && size() > 2 && cluster_.exchange == ExchangeType::kAllReduce;
  quit_(Failed("rank {} has waited for {} for {}{}", rank(),
               awaited < 0 ? "the others" : fmt::format("rank {}", awaited), deadline_,
               chained ? "; that one may be waiting for another" : ""));
}

StatusOr<std::vector<Parcel>> Team::Share(const Parcel& own) {
  WEIR_ASSIGN(const std::vector<std::string> all, Guard([&] { return fabric_->Share(Pack(own)); }));
  last_word_ = Now();
  std::vector<Parcel> parcels(all.size());
  parcels[rank()] = own;
  for (int other = 0; other < size(); ++other) {
    if (other == rank()) continue;
    WEIR_ASSIGN(parcels[other], Unpack(all[other]));
    Count(std::ssize(all[rank()]), std::ssize(all[other]));
  }
  const Status failure = FailureIn(parcels);
  all_know_ = !failure.ok();
  WEIR_TRY(failure);
  return parcels;
}

StatusOr<std::vector<Parcel>> Team::Meet(const Parcel& own) {
  const auto busy = [](const Parcel& parcel) { return Find<Wait>(parcel) != nullptr; };
  while (true) {
    WEIR_ASSIGN(std::vector<Parcel> parcels, Share(own));
    if (std::ranges::none_of(parcels, busy)) return parcels;
  }
}

Status Team::StillWorking() {
  return Now() < last_word_ + kWordSeconds ? OkStatus() : Share({Wait()}).status();
}

bool Team::Leave(const Status& outcome) {
  const bool fails = !outcome.ok() && !absl::IsCancelled(outcome);
  {
    const std::lock_guard lock(mutex_);
    leaving_ = fails && rank() != 0 ? Within(fmt::format("rank {}", rank()), outcome) : outcome;
  }
  if (fails && !all_know_) {
    SetDeadline(cluster_.worker_timeout_seconds, "worker_timeout");
    Share({Verdict(outcome)}).IgnoreError();
    if (!all_know_) return false;
  }
  Guard([this] { fabric_->Close(); });
  return true;
}

}  // namespace weir
