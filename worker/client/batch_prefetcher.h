#pragma once

#include <deque>

#include "common/protocol/messages.h"

namespace weir {

// A script's batches, from the coordinator to its loader. It keeps a step's worth in stock, so that
// the loader waits for no round trip.
class BatchPrefetcher {
 public:
  // From now on it wants the samples before position `end`.
  void BeginPass(int64_t samples, int64_t batch_size, int64_t end);

  bool has_batch() const;
  Lease Take();
  // The loader took it and never used it.
  void PutBack(const Lease& batch) { ready_.push_front(batch); }
  // It was used, and no step will follow.
  void Spend(const Lease& batch) { request_.spent.push_back(batch); }
  void NoteStep();

  // The pass has no sample left to lend, or none left that a push has not named.
  bool all_assigned() const { return last_grant_.assigned == request_.end; }
  bool all_used() const { return last_grant_.used == request_.end; }

  Status OnGrant(const BatchGrant& batches);
  // The coordinator has taken back all that it lent.
  void Reset(uint64_t generation);
  // What to tell the coordinator, if anything.
  std::optional<BatchRequest> TakeRequest();

 private:
  bool InPass(const Lease& batch) const { return batch.begin < request_.end; }

  BatchRequest request_;
  bool asked_ = false;
  std::deque<Lease> ready_;
  BatchGrant last_grant_;
  int64_t received_ = 0;
  int64_t taken_ = 0;     // since the last step
  int64_t per_step_ = 1;  // between the last two
};

}  // namespace weir
