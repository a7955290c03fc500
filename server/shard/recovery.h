#pragma once

#include <map>
#include <set>

#include "common/base/time.h"
#include "common/protocol/fetch_window.h"
#include "common/protocol/outbox.h"
#include "common/protocol/update_log.h"
#include "server/control/id_generator.h"
#include "server/shard/shard.h"

namespace weir {

// Gets the weights for a shard that has none. RunInfo::Origin chooses the source: the newest
// replica among the workers, the coordinator's checkpoint, or one worker's first weights (for
// scripts and model.init_from). Call Advance after each message until done() is true.
class Recovery {
 public:
  // The workers that have called this shard.
  using Callers = std::map<PeerId, Hello>;

  // `job` and `outbox` must outlive the recovery.
  Recovery(const Job& job, Shard shard, const RunInfo& run_info, IdGenerator& ids, Outbox& outbox);

  // Chooses the worker to fetch from. It first waits for all workers of the membership to call. If
  // some worker has the weights, that wait ends after cluster.step_timeout.
  void Advance(const Callers& callers, const Membership& membership);
  void Tick(double now);
  void OnGone(PeerId peer);

  // Takes a BlockData or a Replay. Fails if the sender has broken the protocol.
  Status Handle(PeerId peer, const Message& message);

  bool done() const { return source_ && received_ == wanted_.size(); }
  // Whether every worker of the membership has called, and none has this shard's weights.
  bool unrecoverable() const { return unrecoverable_; }
  std::string WaitingFor() const { return waiting_for_; }

  // What the recovery has fetched. It is complete once done() is true.
  struct Result {
    Shard shard;
    std::optional<Version> version;  // of the replica; nothing for a checkpoint
    std::string donor;
    UpdateLog log;
    bool first = false;  // these are the first weights of a run, and nothing has trained them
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

  std::vector<uint64_t> absent_;  // workers of the membership that have not called
  WaitTimer timer_;  // times the wait for those workers, or for the source's next block
  double waited_ = 0;
  bool unrecoverable_ = false;
  std::string waiting_for_;

  std::optional<PeerId> source_;
  std::vector<Fetch> wanted_;
  FetchWindow window_;
  size_t asked_ = 0;
  size_t received_ = 0;
};

}  // namespace weir
