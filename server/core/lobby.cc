#include "server/core/lobby.h"

#include <algorithm>

#include "common/base/text.h"

namespace weir {

Lobby::Lobby(const Job& job, int shard)
    : job_(job), shard_(shard), settings_(AgreedSettings(job)) {}

Status Lobby::Admit(PeerId peer, const Hello& hello) {
  if (hello.protocol != kProtocolVersion) {
    return Invalid("it speaks protocol {} and the server {}; run one version of Weir everywhere",
                   hello.protocol, kProtocolVersion);
  }
  if (hello.run_id != 0) return Invalid("it holds the state of another run");
  if (const auto difference = FirstDifference(hello.settings, settings_)) {
    return Invalid("its job differs: {}", *difference);
  }
  WEIR_TRY(hello.worker_id == 0 ? CheckShard(hello) : CheckWorker(hello));
  if (hello.worker_id != 0 && !manifest_) manifest_ = hello.manifest;
  guests_[peer] = {hello.worker_id, hello.shard, hello.identity, arrivals_++};
  return OkStatus();
}

Status Lobby::CheckShard(const Hello& hello) const {
  if (shard_ != 0) return Invalid("it called shard {} for shard 0; check cluster.servers", shard_);
  if (hello.shard < 1 || hello.shard >= job_.cluster.shards) {
    return Invalid("the job has no place for shard {}", hello.shard);
  }
  if (HasShard(hello.shard)) return Invalid("shard {} is already running", hello.shard);
  return OkStatus();
}

Status Lobby::CheckWorker(const Hello& hello) const {
  if (hello.shard != shard_) {
    return Invalid("it called shard {} for shard {}; check the order of cluster.servers", shard_,
                   hello.shard);
  }
  for (const auto& [peer, guest] : guests_) {
    if (guest.worker_id == hello.worker_id) return Invalid("it is already connected");
  }
  if (shard_ != 0) return OkStatus();  // the other shards follow the roster
  if (!hello.manifest) return Invalid("it sent no manifest");
  WEIR_TRY(Validate(*hello.manifest));
  if (const auto difference =
          manifest_ ? FirstDifference(*hello.manifest, *manifest_) : std::nullopt) {
    return Invalid("{}", *difference);
  }
  if (std::ssize(Workers()) == job_.cluster.workers) {
    return Invalid("the job already has all its workers (cluster.workers is {})",
                   job_.cluster.workers);
  }
  return OkStatus();
}

void Lobby::Remove(PeerId peer) {
  guests_.erase(peer);
  if (Workers().empty()) manifest_.reset();  // a worker with the wrong data leaves no trace
}

std::vector<PeerId> Lobby::Workers() const {
  std::vector<PeerId> peers;
  for (const auto& [peer, guest] : guests_) {
    if (guest.worker_id != 0) peers.push_back(peer);
  }
  std::ranges::sort(peers, {}, [&](PeerId peer) { return guests_.at(peer).arrival; });
  return peers;
}

bool Lobby::HasShard(int shard) const {
  return std::ranges::any_of(guests_, [&](const auto& entry) {
    return entry.second.worker_id == 0 && entry.second.shard == shard;
  });
}

std::string Lobby::Missing() const {
  std::vector<std::string> missing;
  for (int shard = 1; shard < job_.cluster.shards; ++shard) {
    if (!HasShard(shard)) missing.push_back(job_.cluster.DescribeShard(shard));
  }
  if (const int64_t absent = job_.cluster.workers - std::ssize(Workers()); absent > 0) {
    missing.push_back(fmt::format("{} of {} workers", absent, job_.cluster.workers));
  }
  return Join(missing);
}

std::string Lobby::Describe(PeerId peer) const {
  const auto found = guests_.find(peer);
  if (found == guests_.end()) return job_.cluster.DescribeShard(0);
  const Guest& guest = found->second;
  if (guest.worker_id == 0) return job_.cluster.DescribeShard(guest.shard);
  return fmt::format("worker {} on {}", guest.identity.name, guest.identity.host);
}

}  // namespace weir
