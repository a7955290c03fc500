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
  for (const Lease& lease : update.leases) {
    if (lease.begin < 0 || lease.count < 0 || lease.count > job_->training.batch_size ||
        lease.begin % samples + lease.count > samples ||
        std::ssize(leases_) > job_->consistency.window()) {
      return Failed("a lease of {} samples from position {}", lease.count, lease.begin);
    }
    leases_.push_back(lease);
  }
  return OkStatus();
}

bool Participation::MayStep() const {
  const auto heard = [](const ShardProgress& shard) { return shard.clock.has_value(); };
  if (!admitted_ || leases_.empty() || !std::ranges::all_of(shards_, heard)) return false;
  const ConsistencySpec& consistency = job_->consistency;
  return step_ - Acked() < consistency.window() && consistency.Allows(step_ + 1, Clock());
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
