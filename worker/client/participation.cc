#include "worker/client/participation.h"

#include <algorithm>

namespace weir {

Participation Participation::Next() const {
  Participation next(*job_);
  next.incarnation_ = incarnation_ + 1;
  next.done_before_ = admitted_ ? Acked() : 0;
  next.slot_ = slot_;
  return next;
}

bool Participation::OnMembership(const Membership& membership, uint64_t worker) {
  const auto own = std::ranges::find_if(membership.participants, [&](const Participant& each) {
    return each.worker == worker && each.incarnation == incarnation_;
  });
  if (own == membership.participants.end()) return false;
  if (admitted_ && slot_ != 0) leads_after_ = step_ + 1;
  if (!std::exchange(admitted_, true)) last_step_with_work_ = step_ = own->first - 1;
  slot_ = own - membership.participants.begin();
  return true;
}

Status Participation::OnUpdate(int shard, const Update& update, int64_t samples, Replica& replica) {
  ShardProgress& progress = shards_[shard];
  if (progress.clock) WEIR_TRY(replica.Acknowledge(shard, update.acked - progress.acked));
  progress = {update.clock, update.acked};
  if (update.window != 0) told_window_ = update.window;
  for (const Lease& lease : update.leases) {
    if (lease.begin < 0 || lease.count < 0 || lease.count > job_->training.batch_size ||
        lease.begin % samples + lease.count > samples ||
        std::ssize(leases_) > rules_.most_window()) {
      return Failed("a lease of {} samples from position {}", lease.count, lease.begin);
    }
    leases_.push_back(lease);
  }
  return OkStatus();
}

bool Participation::MayStep() const {
  const auto heard = [](const ShardProgress& shard) { return shard.clock.has_value(); };
  if (!admitted_ || leases_.empty() || !std::ranges::all_of(shards_, heard)) return false;
  return step_ - Acked() < rules_.window() && rules_.Allows(step_ + 1, Clock());
}

std::optional<Lease> Participation::NextLease() const {
  return leases_.empty() ? std::nullopt : std::optional(leases_.front());
}

Lease Participation::TakeLease() {
  const Lease lease = leases_.front();
  leases_.pop_front();
  return lease;
}

void Participation::NotePush(bool has_work) {
  ++step_;
  if (has_work) last_step_with_work_ = step_;
  (had_work_ <<= 1)[0] = has_work;
}

int64_t Participation::AdoptWindow() {
  if (told_window_ != 0) rules_ = rules_.WithWindow(told_window_);
  return rules_.window();
}

int64_t Participation::CountWorkInLast(int64_t steps) const {
  return static_cast<int64_t>((had_work_ << (had_work_.size() - steps)).count());
}

int64_t Participation::StepsToPrefetch() const {
  // The first window is for a short round trip, which needs one. A slow worker needs fewer than the
  // window, because some of its steps are empty.
  const int64_t window = rules_.window();
  const int64_t steps = window - job_->consistency.window() + 1;
  return std::max<int64_t>((steps * CountWorkInLast(window) + window - 1) / window, 1);
}

int64_t Participation::UncountedSteps() const {
  return shards_[0].clock ? CountWorkInLast(step_ - shards_[0].acked) : 0;
}

int64_t Participation::Acked() const {
  return std::ranges::min(shards_, {}, &ShardProgress::acked).acked;
}

int64_t Participation::Clock() const {
  return std::ranges::min(shards_, {}, &ShardProgress::clock).clock.value_or(0);
}

int64_t Participation::Staleness() const { return std::max<int64_t>(step_ - Clock(), 0); }

bool Participation::settled() const {
  return !admitted_ || std::ranges::all_of(shards_, [&](const ShardProgress& shard) {
    return !shard.clock || shard.acked >= last_step_with_work_;
  });
}

}  // namespace weir
