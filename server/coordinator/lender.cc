#include "server/coordinator/lender.h"

#include <algorithm>

namespace weir {
namespace {

// A seat that takes fewer batches than the others is left out of rounds beyond this many.
constexpr int64_t kMostUnasked = 64;
constexpr size_t kMostLoans = 4 * kMostBorrowed;

}  // namespace

Status Lender::OnAsk(uint64_t worker, const Ask& ask) {
  if (ask.samples < 1 || ask.samples > kMaxSamples || ask.batch_size < 1 ||
      ask.batch_size > kMaxSamples || ask.end < 1 || ask.end > kMaxPosition)
    return Invalid("it asks for batches of {} from {} samples", ask.batch_size, ask.samples);
  if (course_.samples != 0 && ask.samples != course_.samples)
    return Invalid("its dataset has {} samples, but the job's has {}", ask.samples,
                   course_.samples);
  if (batch_size_ != 0 && ask.batch_size != batch_size_)
    return Invalid("its batch size is {}, but the job's is {}", ask.batch_size, batch_size_);
  course_.samples = ask.samples;
  course_.end = std::max(course_.end, ask.end);
  batch_size_ = ask.batch_size;
  Account& account = accounts_[worker];
  account.end = ask.end;
  account.wanted = ask.wanted;
  account.absent = false;
  for (const Lease& batch : ask.spent) Finish(account, batch);
  return OkStatus();
}

Lender::Loan* Lender::FindUnused(Account& account, const Lease& batch) {
  const auto found = std::ranges::find_if(
      account.loans, [&](const Loan& loan) { return loan.ticket == 0 && loan.batch == batch; });
  return found == account.loans.end() ? nullptr : &*found;
}

void Lender::Finish(Account& account, const Lease& batch) {
  if (FindUnused(account, batch) == nullptr) return;
  unused_ -= batch.count;
  std::erase_if(account.loans, [&](const Loan& loan) { return loan.batch == batch; });
}

void Lender::OnPush(uint64_t worker, const Push& push, size_t seats) {
  Account& account = accounts_[worker];
  account.absent = false;
  if (seats == 0) {
    return TakeBack(account, [&](const Loan& loan) {
      return loan.ticket == 0 && std::ranges::count(push.used, loan.batch) > 0;
    });
  }
  if (push.trained() && job_.consistency.mode != Mode::kSync)
    course_.steps += 1 / static_cast<double>(seats);
  if (push.trained() && job_.consistency.mode == Mode::kSync && push.step > last_round_)
    course_.steps += 1, last_round_ = push.step;
  std::erase_if(account.loans, [&](const Loan& loan) {
    return loan.ticket == push.ticket && loan.step <= push.step - job_.consistency.window();
  });
  for (const Lease& batch : push.used) {
    account.idle.Reset();
    if (Loan* loan = FindUnused(account, batch)) {
      *loan = {batch, push.ticket, push.step};
      unused_ -= batch.count;
    }
  }
}

void Lender::OnStandby(uint64_t worker, const Standby& standby) {
  Account& account = accounts_[worker];
  std::erase_if(account.loans, [&](const Loan& loan) {
    return loan.ticket != 0 && loan.ticket + 1 == standby.ticket && loan.step <= standby.done;
  });
  TakeBack(account, [&](const Loan& loan) {
    return loan.ticket != 0 ? loan.ticket < standby.ticket : standby.closed;
  });
  account.absent = false;
  if (!standby.closed) return;
  account.wanted = 0;
  ExpectAll();
}

void Lender::Remove(uint64_t worker) {
  TakeBack(accounts_[worker], [](const Loan&) { return true; });
  accounts_.erase(worker);
  ExpectAll();
}

// Those for whom batches were recalled may be the ones that have gone.
void Lender::ExpectAll() {
  for (auto& [worker, account] : accounts_) account.absent = false;
}

void Lender::TakeBack(Account& account, const std::function<bool(const Loan&)>& returns) {
  for (const Loan& loan : account.loans) {
    if (!returns(loan)) continue;
    returned_[loan.batch.begin] = loan.batch.count;
    if (loan.ticket != 0) unused_ += loan.batch.count;
  }
  std::erase_if(account.loans, returns);
}

std::vector<std::pair<uint64_t, Batches>> Lender::Lend(const std::vector<Seat>& seats) {
  for (bool lent = true; std::exchange(lent, false);) {
    for (auto& [worker, account] : accounts_) {
      if (!account.hungry() || account.absent || Unlent() >= account.end ||
          account.loans.size() >= kMostLoans)
        continue;
      std::vector<Account*> round;
      for (size_t slot = 0; job_.consistency.mode == Mode::kSync && slot < seats.size(); ++slot) {
        Account& other = accounts_[seats[slot].worker];
        if (!other.absent && other.given - other.wanted < kMostUnasked) round.push_back(&other);
      }
      if (std::ranges::count(round, &account) == 0) round.push_back(&account);
      LendRound(returned_.empty() ? round : std::vector{&account});
      lent = true;
    }
  }
  std::vector<std::pair<uint64_t, Batches>> news;
  std::optional<int64_t> first_unused;
  for (auto& [worker, account] : accounts_) {
    Batches now{.leases = std::exchange(account.told.leases, {})};
    if (account.hungry() && Unlent() >= account.end) {
      if (!first_unused) first_unused = Lowest(/*used_too=*/false);
      now.lent = account.end;
      now.used = *first_unused >= account.end ? account.end : 0;
    }
    if (now.leases.empty() && now.lent == account.told.lent && now.used == account.told.used)
      continue;
    account.told = {.lent = now.lent, .used = now.used};
    news.emplace_back(worker, std::move(now));
  }
  return news;
}

// An epoch's last round is shared evenly, so that all its workers take the same number of steps. If
// that left one with fewer than two samples, which batch normalisation refuses, the last two are.
void Lender::LendRound(const std::vector<Account*>& accounts) {
  if (!returned_.empty()) {
    const auto again = returned_.extract(returned_.begin());
    return Give(*accounts[0], {.begin = again.key(), .count = again.mapped()});
  }
  int64_t left = course_.samples - cursor_ % course_.samples;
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

void Lender::Give(Account& account, const Lease& batch) {
  account.loans.push_back({batch});
  account.told.leases.push_back(batch);
  ++account.given;
}

std::vector<uint64_t> Lender::Recall(double now) {
  int64_t awaited = 0;  // a worker that holds nothing waits for the samples before this
  const auto unused = [](const Loan& loan) { return loan.ticket == 0; };
  for (const auto& [worker, account] : accounts_) {
    const int64_t end = account.told.lent;
    const auto held = [&](const Loan& loan) { return unused(loan) && loan.batch.begin < end; };
    if (std::ranges::none_of(account.loans, held)) awaited = std::max(awaited, end);
  }
  const auto missed = [&](const Loan& loan) { return unused(loan) && loan.batch.begin < awaited; };
  std::vector<uint64_t> workers;
  for (auto& [worker, account] : accounts_) {
    if (std::ranges::none_of(account.loans, missed)) account.idle.Reset();
    if (account.idle.Advance(now) <= job_.cluster.step_timeout_seconds) continue;
    TakeBack(account, missed);
    account.absent = true;
    workers.push_back(worker);
  }
  return workers;
}

int64_t Lender::Lowest(bool used_too) const {
  int64_t lowest = Unlent();
  for (const auto& [worker, account] : accounts_) {
    for (const Loan& loan : account.loans) {
      if (used_too || loan.ticket == 0) lowest = std::min(lowest, loan.batch.begin);
    }
  }
  return lowest;
}

Course Lender::course() const {
  Course course = course_;
  course.done = cursor_ - unused_;
  return course;
}

}  // namespace weir
