#pragma once

#include <bitset>
#include <set>

#include "tests/sim/simulation.h"

namespace weir::sim {

// Checks the protocol's promises after every event, by looking at the weights, and throws when one
// is broken.
//
// All weights start at zero. The audit replaces the payload of the job's n-th push with one that
// adds 1 to a single weight of every block, at a position that no other push uses. That weight is
// then 1 if the push was aggregated, and 2 if it was aggregated twice. The position differs from
// block to block, so a delta that reaches the wrong block shows too.
//
// A push counts in all blocks of a shard or in none, except that a shard which publishes in pieces
// may have it in its first blocks alone. Its samples count as trained on only if every block has
// it.
class Audit {
 public:
  static constexpr size_t kMostPushes = 1024;

  // Makes a model in which every tensor is one block, of more than kMostPushes weights.
  static Manifest MakeManifest(const Job& job, int64_t samples, int blocks_per_shard,
                               int64_t block_size);

  explicit Audit(Simulation& simulation);

  // Each of these is called from the simulation's hook of the same name.
  void OnSend(Process& from, Envelope& envelope);
  void AfterServer(Server& server);
  void AfterWorker(Worker& worker);

  // Call when the job has finished. Checks that every shard has aggregated every sample.
  void CheckFinished();

  // Until this time, a worker may be alive and yet not answer within a deadline. A shard that
  // starts before then is allowed to recover without that worker's replica.
  void AllowLateWorkers(double until) { late_until_ = std::max(late_until_, until); }

  // Without its disk, shard 0 cannot know that it should wait for surviving daemons.
  bool disk_lost = false;

  // The names of the recovery paths that the job has taken.
  std::set<std::string> paths;

 private:
  using Aggregated = std::bitset<kMostPushes>;              // by the number of the push
  using StepKey = std::tuple<uint64_t, uint64_t, int64_t>;  // worker, incarnation, step

  // One shard's weights at one version.
  struct State {
    Aggregated aggregated;  // in every block
    uint64_t checksum = 0;
  };

  // Returns the number of the worker's push for this step, and gives it one at the first call.
  size_t NumberOf(const StepKey& step);
  void OnPiece(const Worker& worker, int shard, Piece& piece);
  void OnPush(Worker& worker, int shard, Push& push);
  // The payload for the shard's blocks from `begin` up to `end`.
  Payload MarkerPayload(size_t push, int shard, size_t begin, size_t end) const;
  void CheckStaleness(const Worker& worker, const Push& push);
  // Checks that a shard's new process has every push that a live worker holds from `generation`.
  void CheckNothingLost(const Server& server, const Version& version, uint64_t generation);
  // Checks a copy of the shard's weights against all other copies of that version. `read` returns
  // the bytes of a block.
  void Record(int shard, const Version& version, const std::function<std::string(size_t)>& read);
  void NotePath(const Process& from, const Message& message);

  Simulation& simulation_;
  std::vector<Block> blocks_;
  std::vector<Lease> leases_;                        // by the number of the push
  std::map<StepKey, std::optional<size_t>> pushes_;  // that number, or nothing for an empty push
  std::map<StepKey, size_t> numbers_;  // also of pushes of which only pieces have been sent
  std::map<std::pair<size_t, int>, size_t> in_pieces_;  // by push and shard: the blocks sent ahead
  std::map<std::pair<int, Version>, State> states_;
  std::map<std::pair<const Process*, int>, Version> checked_;
  std::vector<Aggregated> ever_aggregated_;  // by shard, as are the next two
  std::vector<bool> recovered_;
  std::vector<Version> newest_;
  Membership membership_;
  // By worker and incarnation, the window that its last push named.
  std::map<std::pair<uint64_t, uint64_t>, int64_t> windows_;
  float ratio_ = 0;  // of the last push, with `ratio: auto`
  double late_until_ = -100;
};

}  // namespace weir::sim
