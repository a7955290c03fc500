#include "server/coordinator/batch_assigner.h"

#include <algorithm>

namespace weir {
namespace {

// A participant that holds this many batches more than it asked for is left out of further rounds.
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
  progress_.end = std::max({progress_.end, request.end, std::min(request.planned, kMaxPosition)});
  batch_size_ = request.batch_size;
  Sampler& sampler = samplers_[worker];
  sampler.end = request.end;
  sampler.wanted = request.wanted;
  sampler.absent = false;
  for (const Lease& batch : request.spent) Finish(sampler, batch);
  return OkStatus();
}

BatchAssigner::Assignment* BatchAssigner::FindUnused(Sampler& sampler, const Lease& batch) {
  const auto found = std::ranges::find_if(sampler.assignments, [&](const Assignment& assignment) {
    return assignment.incarnation == 0 && assignment.batch == batch;
  });
  return found == sampler.assignments.end() ? nullptr : &*found;
}

void BatchAssigner::Finish(Sampler& sampler, const Lease& batch) {
  if (FindUnused(sampler, batch) == nullptr) return;
  unused_ -= batch.count;
  std::erase_if(sampler.assignments,
                [&](const Assignment& assignment) { return assignment.batch == batch; });
}

void BatchAssigner::OnPush(uint64_t worker, const Push& push, size_t participants, int64_t done) {
  Sampler& sampler = samplers_[worker];
  sampler.absent = false;
  if (participants == 0) {
    return TakeBack(sampler, [&](const Assignment& assignment) {
      return assignment.incarnation == 0 && std::ranges::count(push.used, assignment.batch) > 0;
    });
  }
  if (push.trained() && job_.consistency.mode != Mode::kSync)
    progress_.steps += 1 / static_cast<double>(participants);
  if (push.trained() && job_.consistency.mode == Mode::kSync && push.step > last_round_)
    progress_.steps += 1, last_round_ = push.step;
  std::erase_if(sampler.assignments, [&](const Assignment& assignment) {
    return assignment.incarnation == push.incarnation && assignment.step <= done;
  });
  for (const Lease& batch : push.used) {
    sampler.idle.Reset();
    if (Assignment* assignment = FindUnused(sampler, batch)) {
      *assignment = {batch, push.incarnation, push.step};
      unused_ -= batch.count;
    }
  }
}

void BatchAssigner::OnJoinRequest(uint64_t worker, const JoinRequest& join_request) {
  Sampler& sampler = samplers_[worker];
  std::erase_if(sampler.assignments, [&](const Assignment& assignment) {
    return assignment.incarnation != 0 && assignment.incarnation + 1 == join_request.incarnation &&
           assignment.step <= join_request.done;
  });
  TakeBack(sampler, [&](const Assignment& assignment) {
    return assignment.incarnation != 0 ? assignment.incarnation < join_request.incarnation
                                       : join_request.closed;
  });
  sampler.absent = false;
  if (!join_request.closed) return;
  sampler.wanted = 0;
  ExpectAll();
}

void BatchAssigner::Remove(uint64_t worker) {
  TakeBack(samplers_[worker], [](const Assignment&) { return true; });
  samplers_.erase(worker);
  ExpectAll();
}

// Batches may have been recalled for a worker that has now gone, so absent workers get them again.
void BatchAssigner::ExpectAll() {
  for (auto& [worker, sampler] : samplers_) sampler.absent = false;
}

void BatchAssigner::TakeBack(Sampler& sampler,
                             const std::function<bool(const Assignment&)>& returns) {
  for (const Assignment& assignment : sampler.assignments) {
    if (!returns(assignment)) continue;
    cursor_.Return(assignment.batch);
    if (assignment.incarnation != 0) unused_ += assignment.batch.count;
  }
  std::erase_if(sampler.assignments, returns);
}

std::vector<std::pair<uint64_t, BatchGrant>> BatchAssigner::Assign(
    const std::vector<Participant>& participants) {
  for (bool assigned = true; std::exchange(assigned, false);) {
    for (auto& [worker, sampler] : samplers_) {
      if (!sampler.wants_more() || sampler.absent || cursor_.first_unassigned() >= sampler.end ||
          sampler.assignments.size() >= kMostAssignments)
        continue;
      std::vector<Sampler*> round;
      for (size_t slot = 0; job_.consistency.mode == Mode::kSync && slot < participants.size();
           ++slot) {
        Sampler& other = samplers_[participants[slot].worker];
        if (!other.absent && other.given - other.wanted < kMostUnasked) round.push_back(&other);
      }
      if (std::ranges::count(round, &sampler) == 0) round.push_back(&sampler);
      AssignRound(cursor_.has_returned() ? std::vector{&sampler} : round);
      assigned = true;
    }
  }
  std::vector<std::pair<uint64_t, BatchGrant>> grants;
  std::optional<int64_t> first_unused;
  for (auto& [worker, sampler] : samplers_) {
    BatchGrant now{.leases = std::exchange(sampler.told.leases, {})};
    if (sampler.wants_more() && cursor_.first_unassigned() >= sampler.end) {
      if (!first_unused) first_unused = Lowest(/*used_too=*/false);
      now.assigned = sampler.end;
      now.used = *first_unused >= sampler.end ? sampler.end : 0;
    }
    if (now.leases.empty() && now.assigned == sampler.told.assigned &&
        now.used == sampler.told.used)
      continue;
    sampler.told = {.assigned = now.assigned, .used = now.used};
    grants.emplace_back(worker, std::move(now));
  }
  return grants;
}

// An epoch's last round is shared evenly, so that all its workers take the same number of steps. If
// that would give a worker fewer than two samples, which batch normalisation refuses, the last two
// rounds are shared evenly.
void BatchAssigner::AssignRound(const std::vector<Sampler*>& samplers) {
  if (cursor_.has_returned()) return Give(*samplers[0], cursor_.TakeReturned());
  int64_t left = progress_.samples - cursor_.next() % progress_.samples;
  int64_t takers = std::ssize(samplers);
  if (const int64_t last = left - takers * batch_size_;
      last > 0 && last < std::min<int64_t>(2, batch_size_) * takers)
    takers *= 2;
  for (Sampler* sampler : samplers) {
    const int64_t count = std::min(batch_size_, (left + takers - 1) / takers);
    if (count > 0) Give(*sampler, cursor_.TakeNew(count));
    unused_ += count;
    left -= count;
    --takers;
  }
}

void BatchAssigner::Give(Sampler& sampler, const Lease& batch) {
  sampler.assignments.push_back({batch});
  sampler.told.leases.push_back(batch);
  ++sampler.given;
}

std::vector<uint64_t> BatchAssigner::Recall(double now) {
  int64_t awaited = 0;  // a worker that holds nothing waits for the samples before this
  const auto unused = [](const Assignment& assignment) { return assignment.incarnation == 0; };
  for (const auto& [worker, sampler] : samplers_) {
    const int64_t end = sampler.told.assigned;
    const auto held = [&](const Assignment& assignment) {
      return unused(assignment) && assignment.batch.begin < end;
    };
    if (std::ranges::none_of(sampler.assignments, held)) awaited = std::max(awaited, end);
  }
  const auto missed = [&](const Assignment& assignment) {
    return unused(assignment) && assignment.batch.begin < awaited;
  };
  std::vector<uint64_t> workers;
  for (auto& [worker, sampler] : samplers_) {
    if (std::ranges::none_of(sampler.assignments, missed)) sampler.idle.Reset();
    if (sampler.idle.Advance(now) <= job_.cluster.step_timeout_seconds) continue;
    TakeBack(sampler, missed);
    sampler.absent = true;
    workers.push_back(worker);
  }
  return workers;
}

int64_t BatchAssigner::Lowest(bool used_too) const {
  int64_t lowest = cursor_.first_unassigned();
  for (const auto& [worker, sampler] : samplers_) {
    for (const Assignment& assignment : sampler.assignments) {
      if (used_too || assignment.incarnation == 0)
        lowest = std::min(lowest, assignment.batch.begin);
    }
  }
  return lowest;
}

Progress BatchAssigner::progress() const {
  Progress progress = progress_;
  progress.done = cursor_.next() - unused_;
  return progress;
}

}  // namespace weir
