#pragma once

#include <map>
#include <vector>

#include "common/protocol/messages.h"

namespace weir {

// The handshake: who has called this shard, and whether they belong to the job.
class Lobby {
 public:
  struct Guest {
    uint64_t worker_id = 0;  // 0 for a shard
    int shard = 0;
    Identity identity;
    size_t arrival = 0;
  };

  // `job` must outlive the lobby.
  Lobby(const Job& job, int shard);

  // Fails with the reason to give the caller. On shard 0, the first worker's manifest is
  // registered.
  Status Admit(PeerId peer, const Hello& hello);
  void Remove(PeerId peer);

  const std::map<PeerId, Guest>& guests() const { return guests_; }
  const std::optional<Manifest>& manifest() const { return manifest_; }
  // The workers' peers, by arrival.
  std::vector<PeerId> Workers() const;

  // Shard 0: whom the job needs before it can start; empty when all are here.
  std::string Missing() const;

  // "worker NAME on HOST" or "shard 1 at ADDRESS", for a guest or for shard 0.
  std::string Describe(PeerId peer) const;

 private:
  Status CheckShard(const Hello& hello) const;
  Status CheckWorker(const Hello& hello) const;
  bool HasShard(int shard) const;

  const Job& job_;
  int shard_;
  Settings settings_;
  std::map<PeerId, Guest> guests_;
  std::optional<Manifest> manifest_;
  size_t arrivals_ = 0;
};

}  // namespace weir
