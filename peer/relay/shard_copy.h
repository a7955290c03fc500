#pragma once

#include "worker/client/subscription.h"

namespace weir {

// A relay's copy of one shard's weights. It follows the shard's updates as a worker's replica does,
// and answers the relay's workers, so that a worker that joins costs the long link nothing.
//
// A new relay has no weights. It takes them from one of its workers if it can, so that only the
// updates since then have to cross that link.
class ShardCopy {
 public:
  // `replica` must outlive the copy.
  ShardCopy(int shard, Replica& replica);
  ShardCopy(const ShardCopy&) = delete;

  // Whether it has every block, at some version.
  bool whole() const { return subscription_.whole(); }

  // Starts to fetch the blocks of a worker whose replica has this version. Until loading() is false
  // again, TakeMessages returns messages for that worker, and Handle takes its answers.
  void LoadFromWorker(const Version& version);
  bool loading() const { return loading_; }

  // Call several times a second while the link to the shard is open. `hello` is the relay's.
  void Follow(const Hello& hello, double now);
  // Whether Follow has sent that Hello on the present link.
  bool called() const { return subscription_.linked(); }
  // Call when the link to the shard, or to the worker that it loads from, has closed.
  void OnLost();
  // Fails for a message that does not fit the copy.
  Status Handle(const Message& message, double arrived);
  std::vector<Envelope> TakeMessages() { return std::exchange(outbox_, {}); }

  // Returns the updates that lead from one version to the other, or none if the log lacks any.
  std::vector<Replay> Missed(const Version& from, const Version& to) const;
  // Whether it has every block at this version.
  bool Has(const Version& version) const {
    return subscription_.current() && whole() && subscription_.version() == version;
  }
  StatusOr<BlockData> Read(size_t block);
  // Fetches a block again that did not match its checksum.
  void Refetch(size_t block) { subscription_.Refetch(block); }
  const Version& version() const { return subscription_.version(); }

 private:
  int shard_;
  Replica& replica_;
  std::vector<Envelope> outbox_;
  Subscription subscription_;
  bool loading_ = false;
};

}  // namespace weir
