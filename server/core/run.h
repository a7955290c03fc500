#pragma once

#include <optional>
#include <vector>

#include "server/core/dealer.h"
#include "server/core/ledger.h"
#include "server/core/pacer.h"
#include "server/core/shard.h"

namespace weir {

// One shard's part in a job that has started. Workers are slots here; Node knows their peers.
class Run {
 public:
  // `welcome` has the manifest and the roster.
  Run(const Job& job, Welcome welcome, Shard shard, bool coordinator);

  // Notes who has the slot, and returns the first message for that worker.
  Welcome Admit(size_t slot, const Identity& identity);
  // The first message for another shard.
  const Welcome& welcome() const { return welcome_; }

  // Takes what a worker may send during a run. The failure says which rule it broke.
  Status Handle(size_t slot, const Message& message, double now);

  // Folds what can be folded and publishes if an update is due.
  Status Advance();

  // Messages whose `peer` is a slot.
  std::vector<Envelope> TakeOutbox() { return std::exchange(outbox_, {}); }

  StatusOr<BlockData> ReadBlock(size_t id);

  const Pacer& pacer() const { return pacer_; }
  const Ledger& ledger() const { return ledger_; }
  const ReleaseStats& release_stats() const { return shard_.stats(); }

 private:
  Status Publish();
  std::vector<Grant> Deal();

  Welcome welcome_;
  int64_t batch_size_;
  Version version_;
  Shard shard_;
  Pacer pacer_;
  Ledger ledger_;
  std::optional<Dealer> dealer_;  // on shard 0
  std::vector<Grant> first_grants_;
  std::vector<Envelope> outbox_;
};

}  // namespace weir
