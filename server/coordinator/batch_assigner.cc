#include "server/coordinator/batch_assigner.h"

#include <algorithm>

namespace weir {
namespace {

// A seat that takes fewer batches than the others is left out of rounds beyond this many.
constexpr int64_t kMostUnasked = 64;
constexpr size_t kMostAssignments = 4 * kMostPrefetched;

}  // namespace

Status BatchAssigner::OnRequest(uint64_t worker, const BatchRequest& request) {
  if (request.samples < 1 || request.samples > kMaxSamples || request.batch_size < 1 ||
      request.batch_size > kMaxSamples || request.end < 1 || request.end > kMaxPosition)
    return Invalid("it asks for batches of {} from {} samples", request.batch_size,
                   request.samples);
  if (progress_.samples != 0 && request.samples != progress_.samples)
    return Invalid("its dataset has {} samples, but the job's has {}", request.samples,
                   progress_.samples);
  if (batch_size_ != 0 && request.batch_size != batch_size_)
    return Invalid("its batch size is {}, but the job's is {}", request.batch_size, batch_size_);
  progress_.samples = request.samples;
  progress_.end = std::max(progress_.end, request.end);
  batch_size_ = request.batch_size;
  Account& account = accounts_[worker];
  account.end = request.end;
  account.wanted = request.wanted;
  account.absent = false;
  for (const Lease& batch : request.spent) Finish(account, batch);
  return OkStatus();
}

BatchAssigner::Assignment* BatchAssigner::FindUnused(Account& account, const Lease& batch) {
  const auto found = std::ranges::find_if(account.assignments, [&](const Assignment& assignment) {
    return assignment.incarnation == 0 && assignment.batch == batch;
  });
  return found == account.assignments.end() ? nullptr : &*found;
}

void BatchAssigner::Finish(Account& account, const Lease& batch) {
  if (FindUnused(account, batch) == nullptr) return;
  unused_ -= batch.count;
  std::erase_if(account.assignments,
                [&](const Assignment& assignment) { return assignment.batch == batch; });
}

void BatchAssigner::OnPush(uint64_t worker, const Push& push, size_t participants) {
  Account& account = accounts_[worker];
  account.absent = false;
  if (participants == 0) {
    return TakeBack(account, [&](const Assignment& assignment) {
      return assignment.incarnation == 0 && std::ranges::count(push.used, assignment.batch) > 0;
    });
  }
  if (push.trained() && job_.consistency.mode != Mode::kSync)
    progress_.steps += 1 / static_cast<double>(participants);
  if (push.trained() && job_.consistency.mode == Mode::kSync && push.step > last_round_)
    progress_.steps += 1, last_round_ = push.step;
  std::erase_if(account.assignments, [&](const Assignment& assignment) {
    return assignment.incarnation == push.incarnation &&
           assignment.step <= push.step - job_.consistency.window();
  });
  for (const Lease& batch : push.used) {
    account.idle.Reset();
    if (Assignment* assignment = FindUnused(account, batch)) {
      *assignment = {batch, push.incarnation, push.step};
      unused_ -= batch.count;
    }
  }
}

void BatchAssigner::OnJoinRequest(uint64_t worker, const JoinRequest& join_request) {
  Account& account = accounts_[worker];
  std::erase_if(account.assignments, [&](const Assignment& assignment) {
    return assignment.incarnation != 0 && assignment.incarnation + 1 == join_request.incarnation &&
           assignment.step <= join_request.done;
  });
  TakeBack(account, [&](const Assignment& assignment) {
    return assignment.incarnation != 0 ? assignment.incarnation < join_request.incarnation
                                       : join_request.closed;
  });
  account.absent = false;
  if (!join_request.closed) return;
  account.wanted = 0;
  ExpectAll();
}

void BatchAssigner::Remove(uint64_t worker) {
  TakeBack(accounts_[worker], [](const Assignment&) { return true; });
  accounts_.erase(worker);
  ExpectAll();
}

// Those for whom batches were recalled may be the ones that have gone.
void BatchAssigner::ExpectAll() {
  for (auto& [worker, account] : accounts_) account.absent = false;
}

void BatchAssigner::TakeBack(Account& account,
                             const std::function<bool(const Assignment&)>& returns) {
  for (const Assignment& assignment : account.assignments) {
    if (!returns(assignment)) continue;
    returned_[assignment.batch.begin] = assignment.batch.count;
    if (assignment.incarnation != 0) unused_ += assignment.batch.count;
  }
  std::erase_if(account.assignments, returns);
}

std::vector<std::pair<uint64_t, BatchGrant>> BatchAssigner::Assign(
    const std::vector<Participant>& participants) {
  for (bool assigned = true; std::exchange(assigned, false);) {
    for (auto& [worker, account] : accounts_) {
      if (!account.hungry() || account.absent || FirstUnassigned() >= account.end ||
          account.assignments.size() >= kMostAssignments)
        continue;
      std::vector<Account*> round;
      for (size_t slot = 0; job_.consistency.mode == Mode::kSync && slot < participants.size();
           ++slot) {
        Account& other = accounts_[participants[slot].worker];
        if (!other.absent && other.given - other.wanted < kMostUnasked) round.push_back(&other);
      }
      if (std::ranges::count(round, &account) == 0) round.push_back(&account);
      AssignRound(returned_.empty() ? round : std::vector{&account});
      assigned = true;
    }
  }
  std::vector<std::pair<uint64_t, BatchGrant>> news;
  std::optional<int64_t> first_unused;
  for (auto& [worker, account] : accounts_) {
    BatchGrant now{.leases = std::exchange(account.told.leases, {})};
    if (account.hungry() && FirstUnassigned() >= account.end) {
      if (!first_unused) first_unused = Lowest(/*used_too=*/false);
      now.assigned = account.end;
      now.used = *first_unused >= account.end ? account.end : 0;
    }
    if (now.leases.empty() && now.assigned == account.told.assigned &&
        now.used == account.told.used)
      continue;
    account.told = {.assigned = now.assigned, .used = now.used};
    news.emplace_back(worker, std::move(now));
  }
  return news;
}

// An epoch's last round is shared evenly, so that all its workers take the same number of steps. If
// that left one with fewer than two samples, which batch normalisation refuses, the last two are.
void BatchAssigner::AssignRound(const std::vector<Account*>& accounts) {
  if (!returned_.empty()) {
    const auto again = returned_.extract(returned_.begin());
    return Give(*accounts[0], {.begin = again.key(), .count = again.mapped()});
  }
  int64_t left = progress_.samples - cursor_ % progress_.samples;
  int64_t takers = std::ssize(accounts);
  if (const int64_t last = left - takers * batch_size_;
      last > 0 && last < std::min<int64_t>(2, batch_size_) * takers)
    takers *= 2;
  for (Account* account : accounts) {
    const int64_t count = std::min(batch_size_, (left + takers - 1) / takers);
    if (count > 0) Give(*account, {.begin = cursor_, .count = count});
    cursor_ += count;
    unused_ += count;
    left -= count;
    --takers;
  }
}

void BatchAssigner::Give(Account& account, const Lease& batch) {
  account.assignments.push_back({batch});
  account.told.leases.push_back(batch);
  ++account.given;
}

std::vector<uint64_t> BatchAssigner::Recall(double now) {
  int64_t awaited = 0;  // a worker that holds nothing waits for the samples before this
  const auto unused = [](const Assignment& assignment) { return assignment.incarnation == 0; };
  for (const auto& [worker, account] : accounts_) {
    const int64_t end = account.told.assigned;
    const auto held = [&](const Assignment& assignment) {
      return unused(assignment) && assignment.batch.begin < end;
    };
    if (std::ranges::none_of(account.assignments, held)) awaited = std::max(awaited, end);
  }
  const auto missed = [&](const Assignment& assignment) {
    return unused(assignment) && assignment.batch.begin < awaited;
  };
  std::vector<uint64_t> workers;
  for (auto& [worker, account] : accounts_) {
    if (std::ranges::none_of(account.assignments, missed)) account.idle.Reset();
    if (account.idle.Advance(now) <= job_.cluster.step_timeout_seconds) continue;
    TakeBack(account, missed);
    account.absent = true;
    workers.push_back(worker);
  }
  return workers;
}

int64_t BatchAssigner::Lowest(bool used_too) const {
  int64_t lowest = FirstUnassigned();
  for (const auto& [worker, account] : accounts_) {
    for (const Assignment& assignment : account.assignments) {
      if (used_too || assignment.incarnation == 0)
        lowest = std::min(lowest, assignment.batch.begin);
    }
  }
  return lowest;
}

Progress BatchAssigner::progress() const {
  Progress progress = progress_;
  progress.done = cursor_ - unused_;
  return progress;
}

}  // namespace weir
