#include "server/shard/recovery.h"

#include <algorithm>

namespace weir {

Recovery::Recovery(const Job& job, Shard shard, const RunInfo& run_info, IdGenerator& ids,
                   Outbox& outbox)
    : job_(job),
      generation_(run_info.generation),
      ids_(ids),
      outbox_(outbox),
      result_{.shard = std::move(shard), .log = UpdateLog(0)} {
  result_.log = UpdateLog(result_.shard.weights());
  result_.first = run_info.origin == RunInfo::Origin::kSeed;
  if (run_info.origin != RunInfo::Origin::kCheckpoint) return;
  result_.shard.set_optimizer_steps(run_info.optimizer_steps);
  waiting_for_ = "the checkpoint";
  FetchFrom(kCoordinator, SavedArrays(job, StoreRole::kShard));
}

void Recovery::Advance(const Callers& callers, const Membership& membership) {
  if (source_ == kCoordinator) return;
  if (result_.first) return ChooseFirstWeights(callers, membership);
  const Callers::value_type* best = nullptr;
  std::set<uint64_t> present;
  uint64_t oldest = ~uint64_t{0};
  const auto index = static_cast<size_t>(result_.shard.index());
  const uint64_t saved = index < membership.saved.size() ? membership.saved[index] : 0;
  for (const auto& caller : callers) {
    const Hello& hello = caller.second;
    present.insert(hello.id);
    if (!hello.whole || hello.version.generation != generation_ || hello.version.number < saved)
      continue;
    if (best == nullptr || hello.version > best->second.version) best = &caller;
    oldest = std::min(oldest, hello.version.number);
  }
  std::vector<uint64_t> absent;
  for (const uint64_t worker : membership.workers) {
    if (present.contains(worker)) continue;
    absent.push_back(worker);
    if (std::ranges::count(absent_, worker) == 0 && !source_) timer_.Reset(), waited_ = 0;
  }
  absent_ = std::move(absent);

  unrecoverable_ = false;
  if (source_ && (best == nullptr || best->second.version <= result_.version)) return;
  // The coordinator removes dead workers from the membership. An absent worker is therefore alive,
  // and is in a long step or cannot reach this shard. It may have the newest replica.
  if (!source_ && !absent_.empty() &&
      (best == nullptr || waited_ < job_.cluster.step_timeout_seconds)) {
    waiting_for_ = fmt::format("{} of {} workers to offer their replicas", absent_.size(),
                               membership.workers.size());
  } else if (best == nullptr) {
    unrecoverable_ = true;
    waiting_for_ = "a worker that has its weights";
  } else {
    result_.version = best->second.version;
    result_.donor = best->second.identity.name;
    waiting_for_ = "its weights from worker " + result_.donor;
    result_.log.Clear();
    outbox_.Send(best->first, FetchLog{oldest});
    FetchFrom(best->first, {ArrayKind::kWeights});
  }
}

// Every shard asks the first worker of the membership, so that all start from the same model. The
// next worker is asked only if that one leaves or does not call in time.
void Recovery::ChooseFirstWeights(const Callers& callers, const Membership& membership) {
  if (source_) return;
  waiting_for_ = "a worker's first weights";
  for (const uint64_t worker : membership.workers) {
    const auto caller =
        std::ranges::find(callers, worker, [](const auto& entry) { return entry.second.id; });
    if (caller == callers.end() && waited_ < job_.cluster.step_timeout_seconds) return;
    if (caller == callers.end() || !caller->second.whole) continue;
    result_.version = caller->second.version;
    return FetchFrom(caller->first, {ArrayKind::kWeights});
  }
}

void Recovery::FetchFrom(PeerId source, const std::vector<ArrayKind>& arrays) {
  source_ = source;
  wanted_.clear();
  asked_ = received_ = 0;
  timer_.Reset();
  const uint64_t tag = source == kCoordinator ? generation_ : ids_.NewId();
  for (const size_t id : result_.shard.ids()) {
    for (const ArrayKind array : arrays) wanted_.push_back({id, array, tag});
  }
  AskMore();
}

void Recovery::AskMore() {
  for (; source_ && asked_ < std::min(received_ + window_.size(), wanted_.size()); ++asked_)
    outbox_.Send(*source_, wanted_[asked_]);
}

Status Recovery::Handle(PeerId peer, const Message& message) {
  if (peer != source_ || done()) return OkStatus();
  if (const auto* replay = std::get_if<Replay>(&message)) result_.log.Append(*replay);
  const auto* data = std::get_if<BlockData>(&message);
  const Fetch& next = wanted_[received_];
  if (data == nullptr || data->tag != next.tag || data->block != next.block ||
      data->array != next.array)
    return OkStatus();
  // A checkpoint may lack the optimizer's arrays, which then start at zero.
  if (!Bytes(data->payload).empty() || data->array == ArrayKind::kWeights)
    WEIR_TRY(result_.shard.Write(*data));
  ++received_;
  window_.NoteAnswer(data->payload);
  timer_.Reset();
  AskMore();
  return OkStatus();
}

void Recovery::Tick(double now) {
  window_.Tick(now);
  waited_ = timer_.Advance(now);
  // A shard that has its weights may still be waiting for its rows.
  if (source_ && *source_ != kCoordinator && !done() && waited_ > job_.cluster.step_timeout_seconds)
    outbox_.Cut(*source_, "it does not send its replica (cluster.step_timeout)");
}

void Recovery::OnGone(PeerId peer) {
  if (peer != source_) return;
  source_.reset();
  absent_.clear();
}

}  // namespace weir
