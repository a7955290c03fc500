#pragma once

#include <bitset>
#include <set>

#include "tests/sim/simulation.h"

namespace weir::sim {

// Checks the protocol's promises after every event, from the weights themselves, and throws when
// one breaks. Each shard has one block that starts at zero, and the audit turns the n-th push into
// +1 at position n. So a weight is 1 if that push has been folded, and 2 if it was folded twice.
class Audit {
 public:
  static constexpr int kMostPushes = 1024;
  static Manifest MakeManifest(const Job& job, int64_t samples);

  explicit Audit(Simulation& simulation);

  // Each is called from the simulation's hook of that name.
  void OnSend(Process& from, Envelope& envelope);
  void AfterServer(Server& server);
  void AfterWorker(Worker& worker);
  void CheckFinished();

  // From now until then, something other than a crash keeps workers from answering in time.
  void Excuse(double until) { excused_until_ = std::max(excused_until_, until); }
  size_t pushes() const { return leases_.size(); }

  // Without its disk, shard 0 cannot know that it should wait for survivors before it starts.
  bool disk_lost = false;

  // The recovery paths that were taken.
  std::set<std::string> paths;

 private:
  using Aggregated = std::bitset<kMostPushes>;
  using StepKey = std::tuple<uint64_t, uint64_t, int64_t>;  // worker, ticket, step

  void OnPush(Worker& worker, PeerId shard, Push& push);
  void CheckStaleness(const Worker& worker, const Push& push);
  // Of what workers hold from that era.
  void CheckNothingLost(const Server& server, const Version& version, uint64_t generation);
  void Record(int shard, const Version& version, std::string_view weights);
  void NotePath(const Process& from, const Message& message);

  Simulation& simulation_;
  std::vector<Lease> leases_;                        // by position in the block
  std::map<StepKey, std::optional<size_t>> pushes_;  // that position, or nothing for an empty push
  std::map<std::pair<int, Version>, Aggregated> states_;
  std::map<std::pair<const Process*, int>, Version> checked_;
  std::vector<Aggregated> ever_aggregated_;
  std::vector<bool> recovered_;
  std::vector<Version> newest_;
  Membership membership_;
  double excused_until_ = -100;
};

}  // namespace weir::sim
