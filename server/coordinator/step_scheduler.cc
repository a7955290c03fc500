#include "server/coordinator/step_scheduler.h"

#include <algorithm>

namespace weir {

StepScheduler::StepScheduler(const Job& job, const Manifest& manifest, int64_t position)
    : plan_(job.training, manifest.samples, job.cluster.workers),
      consistency_(job.consistency),
      batch_size_(job.training.batch_size),
      pauses_(job.training.early_stopping.has_value()),
      evaluates_in_leases_(manifest.evaluates() && !pauses_),
      next_evaluation_(
          std::max<int64_t>((plan_.StepAt(position) + plan_.eval_every() - 1) / plan_.eval_every(),
                            1) *
          plan_.eval_every()),
      cursor_(position) {}

int64_t StepScheduler::limit() const {
  return pauses_ && next_evaluation_ < plan_.total_steps() ? plan_.PositionOf(next_evaluation_)
                                                           : plan_.total_samples();
}

void StepScheduler::PassLimit() {
  next_evaluation_ = (plan_.StepAt(cursor_.next()) / plan_.eval_every() + 1) * plan_.eval_every();
}

void StepScheduler::Add(uint64_t worker, uint64_t incarnation) {
  slot_of_[worker] = assignments_.size();
  assignments_.push_back({{worker, incarnation, last_step_ + 1}, last_step_, last_step_});
}

void StepScheduler::Remove(uint64_t worker, int64_t done) {
  Assignment* assignment = AssignmentOf(worker);
  if (assignment == nullptr) return;
  Finish(*assignment, std::min(done, assignment->pushed));
  for (const Lease& lease : assignment->leases) {
    cursor_.Return(lease);
    outstanding_ -= lease.count;
  }
  balancer_.Forget(worker);
  slot_of_.erase(worker);
  for (auto later = assignments_.erase(assignments_.begin() + (assignment - assignments_.data()));
       later != assignments_.end(); ++later)
    --slot_of_[later->participant.worker];
}

void StepScheduler::RemoveAll() {
  while (!assignments_.empty()) Remove(assignments_.back().participant.worker);
}

StepScheduler::Assignment* StepScheduler::AssignmentOf(uint64_t worker) {
  const auto found = slot_of_.find(worker);
  return found == slot_of_.end() ? nullptr : &assignments_[found->second];
}

const StepScheduler::Assignment* StepScheduler::AssignmentOf(uint64_t worker) const {
  return const_cast<StepScheduler*>(this)->AssignmentOf(worker);
}

const Participant* StepScheduler::Find(uint64_t worker) const {
  const Assignment* assignment = AssignmentOf(worker);
  return assignment != nullptr ? &assignment->participant : nullptr;
}

int64_t StepScheduler::DoneOf(uint64_t worker) const {
  const Assignment* assignment = AssignmentOf(worker);
  return assignment != nullptr ? assignment->done : 0;
}

// In async mode a slow worker takes fewer steps in a round trip. More leases than it needs would
// only make the job wait for it at a stop and at the end.
int64_t StepScheduler::WindowFor(uint64_t worker, int64_t window) const {
  const Assignment* assignment = AssignmentOf(worker);
  if (assignment == nullptr || assignment->window == 0) return 0;
  if (consistency_.mode != Mode::kAsync) return window;
  const double part = std::min(2 * balancer_.SpeedOf(worker), 1.0);
  return consistency_.WithWindow(std::llround(std::ceil(part * static_cast<double>(window))))
      .window();
}

int64_t StepScheduler::WindowOf(const Assignment& assignment) const {
  return assignment.window != 0 ? assignment.window : consistency_.window();
}

std::vector<Participant> StepScheduler::participants() const {
  std::vector<Participant> participants;
  participants.reserve(assignments_.size());
  for (const Assignment& assignment : assignments_) participants.push_back(assignment.participant);
  return participants;
}

// A worker pushes step n + window only after all shards have acknowledged step n, so that push
// marks the samples of step n as done. The window is the one that its previous push named.
bool StepScheduler::Record(uint64_t worker, const Push& push) {
  Assignment* assignment = AssignmentOf(worker);
  if (assignment == nullptr || push.incarnation != assignment->participant.incarnation ||
      push.step != assignment->pushed + 1 || push.step > assignment->assigned())
    return false;
  Finish(*assignment, ++assignment->pushed - WindowOf(*assignment));
  if (push.window != 0) assignment->window = consistency_.WithWindow(push.window).window();
  if (consistency_.adapts()) balancer_.Record(worker, push);
  return true;
}

void StepScheduler::Finish(Assignment& assignment, int64_t done) {
  for (; assignment.done < done; ++assignment.done) {
    outstanding_ -= assignment.leases.front().count;
    assignment.leases.pop_front();
    position_.reset();
  }
}

bool StepScheduler::HasSamples() const {
  return !held_ && (cursor_.next() < limit() || cursor_.has_returned());
}

// When the samples run out, workers still get empty leases. Their empty pushes let the other
// workers go on, and show the coordinator that the earlier steps are done.
std::vector<Lease> StepScheduler::Assign(uint64_t worker, const Update& update) {
  Assignment* assignment = AssignmentOf(worker);
  if (assignment == nullptr || update.incarnation != assignment->participant.incarnation) return {};
  const int64_t window = std::max(WindowOf(*assignment), update.window);
  const int64_t most_leases = window + 1;
  if (consistency_.mode == Mode::kSync) {
    while (last_step_ - update.clock < most_leases && (HasSamples() || !settled())) AssignRound();
    return std::exchange(assignment->unsent, {});
  }
  const auto needed = [&] {
    if (consistency_.mode == Mode::kSsp) return !settled();
    // If the window can change, it is not known which push will show that a step is done.
    const int64_t open = std::ssize(assignment->leases);
    const auto recent =
        assignment->leases.end() - (assignment->window != 0 ? open : std::min(window, open));
    return std::any_of(recent, assignment->leases.end(),
                       [](const Lease& lease) { return lease.count > 0; });
  };
  while (assignment->assigned() - update.acked < most_leases && (HasSamples() || needed())) {
    const bool skips = consistency_.automatic && balancer_.SkipsNext(worker, window);
    Lease lease = skips ? Lease() : Take(EpochEnd());
    lease.share = static_cast<float>(lease.count) /
                  static_cast<float>(batch_size_ * std::ssize(assignments_));
    Give(*assignment, lease);
  }
  return std::exchange(assignment->unsent, {});
}

// Assigns one sync step to every slot. A slot past the end of the epoch gets an empty lease.
void StepScheduler::AssignRound() {
  const int64_t end = EpochEnd();
  std::vector<Lease> round(assignments_.size());
  int64_t samples = 0;
  for (Lease& lease : round) samples += (lease = Take(end)).count;
  for (size_t slot = 0; slot < round.size(); ++slot) {
    round[slot].share =
        static_cast<float>(round[slot].count) / static_cast<float>(std::max<int64_t>(samples, 1));
    Give(assignments_[slot], round[slot]);
  }
}

void StepScheduler::Give(Assignment& assignment, const Lease& lease) {
  assignment.leases.push_back(lease);
  assignment.unsent.push_back(lease);
  outstanding_ += lease.count;
  last_step_ = std::max(last_step_, assignment.assigned());
}

int64_t StepScheduler::EpochEnd() const {
  return std::min((cursor_.next() / plan_.samples() + 1) * plan_.samples(), limit());
}

Lease StepScheduler::Take(int64_t end) {
  if (held_) return {};
  if (cursor_.has_returned()) return cursor_.TakeReturned();
  if (cursor_.next() >= end) return {};
  const bool evaluate = evaluates_in_leases_ && plan_.StepAt(cursor_.next()) >= next_evaluation_;
  if (evaluate) PassLimit();
  Lease lease = cursor_.TakeNew(std::min(batch_size_, end - cursor_.next()));
  lease.evaluate = evaluate;
  return lease;
}

std::vector<uint64_t> StepScheduler::Laggards() const {
  std::vector<uint64_t> workers;
  int64_t least = INT64_MAX;
  for (const Assignment& assignment : assignments_) least = std::min(least, assignment.pushed);
  for (const Assignment& assignment : assignments_) {
    if (assignment.pushed < assignment.assigned() &&
        (consistency_.mode == Mode::kAsync || assignment.pushed == least))
      workers.push_back(assignment.participant.worker);
  }
  return workers;
}

int64_t StepScheduler::done_samples() const {
  return cursor_.next() - outstanding_ - cursor_.returned_samples();
}

int64_t StepScheduler::position() const {
  if (position_) return *position_;
  int64_t position = first_unassigned();
  for (const Assignment& assignment : assignments_) {
    for (const Lease& lease : assignment.leases)
      position = lease.count > 0 ? std::min(position, lease.begin) : position;
  }
  return position_.emplace(position);
}

}  // namespace weir
