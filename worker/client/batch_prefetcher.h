#pragma once

#include <deque>

#include "common/protocol/messages.h"

namespace weir {

// Requests batches from the coordinator for a script's loader. It keeps some steps' batches ready,
// so that the loader does not wait for a round trip. A batch is a Lease of which only `begin` and
// `count` are used.
class BatchPrefetcher {
 public:
  // Starts a pass over the samples before position `end`. `planned` is as in BatchRequest.
  void BeginPass(int64_t samples, int64_t batch_size, int64_t end, int64_t planned = 0);

  bool has_batch() const;
  Lease Take();
  // Returns a batch that the loader took and did not use.
  void PutBack(const Lease& batch) { ready_.push_front(batch); }
  // Reports a batch that was used and that no push will name.
  void Spend(const Lease& batch) { request_.spent.push_back(batch); }
  void NoteStep();

  // Whether all samples of the pass have been assigned, and whether all have been used.
  bool all_assigned() const { return last_grant_.assigned == request_.end; }
  bool all_used() const { return last_grant_.used == request_.end; }

  Status OnGrant(const BatchGrant& batches);
  // Forgets all batches, because the coordinator has taken them back.
  void Reset(uint64_t generation);
  // Returns the request to send to the coordinator, if one is due to have the batches of this many
  // `steps` ready.
  std::optional<BatchRequest> TakeRequest(int64_t steps = 1);

 private:
  bool InPass(const Lease& batch) const { return batch.begin < request_.end; }

  BatchRequest request_;
  bool asked_ = false;
  std::deque<Lease> ready_;
  BatchGrant last_grant_;
  int64_t received_ = 0;
  int64_t taken_ = 0;     // batches taken since the last step
  int64_t per_step_ = 1;  // batches taken between the last two steps
};

}  // namespace weir
