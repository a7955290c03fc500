#pragma once

#include <map>
#include <set>

#include "common/base/time.h"
#include "common/protocol/outbox.h"
#include "common/protocol/update_log.h"
#include "server/control/id_generator.h"
#include "server/shard/shard.h"

namespace weir {

// A shard that has no weights, on its way to them: from the newest of the workers' replicas, or
// from the coordinator's checkpoint. A job of scripts also starts so, from the first worker.
class Recovery {
 public:
  // The workers that have called this shard.
  using Callers = std::map<PeerId, Hello>;

  // `job` and `outbox` must outlive the recovery.
  Recovery(const Job& job, Shard shard, const RunInfo& run_info, IdGenerator& ids, Outbox& outbox);

  // Chooses whom to ask, once all of the roster's workers have called or had their time.
  void Advance(const Callers& callers, const Membership& membership);
  void Tick(double now);
  void OnGone(PeerId peer);

  // Takes a BlockData or a Replay. The failure says which rule its sender broke.
  Status Handle(PeerId peer, const Message& message);

  bool done() const { return source_ && received_ == wanted_.size(); }
  // Everyone has had their say, and nobody has the weights.
  bool unrecoverable() const { return unrecoverable_; }
  std::string WaitingFor() const { return waiting_for_; }

  // Once done: the weights, whose they were, and the updates that led to them.
  struct Result {
    Shard shard;
    std::optional<Version> version;  // of the replica; nothing for a checkpoint
    std::string donor;
    UpdateLog log;
    bool first = false;  // they are a script's first weights
  };
  Result& result() { return result_; }

 private:
  void FetchFrom(PeerId source, const std::vector<ArrayKind>& arrays);
  void AskMore();
  void ChooseFirstWeights(const Callers& callers, const Membership& membership);

  const Job& job_;
  uint64_t generation_;
  IdGenerator& ids_;
  Outbox& outbox_;
  Result result_;

  std::vector<uint64_t> absent_;  // of the roster
  WaitTimer timer_;               // for them, or for the source
  double waited_ = 0;
  bool unrecoverable_ = false;
  std::string waiting_for_;

  std::optional<PeerId> source_;
  std::vector<Fetch> wanted_;
  size_t asked_ = 0;
  size_t received_ = 0;
};

}  // namespace weir
