#pragma once

#include "server/coordinator/context.h"

namespace weir {

// Makes the model that a script changed after its last step the job's final model. Every shard
// first fetches its part from that worker, and only then do all of them replace their weights.
class FinalWeights {
 public:
  // `context` must outlive this object.
  explicit FinalWeights(CoordinatorContext& context) : context_(context) {}

  // Call while every script has closed and every shard serves. `steps` is the job's count. Returns
  // whether the shards hold the final model. Fails if some may hold the offered weights and others
  // not, and no worker offers any now.
  StatusOr<bool> Advance(int64_t steps);
  // Call when a shard is lost or training goes on. The next Advance starts from the beginning.
  void Restart();

  // The worker whose weights are on their way to the shards, or null.
  const WorkerRegistry::Worker* source() const;

 private:
  enum class Stage : uint8_t { kNotBegun, kFetching, kCommitting, kDone };

  const WorkerRegistry::Worker* ChooseSource() const;
  StatusOr<bool> Begin();
  void Commit(const WorkerRegistry::Worker& worker, int64_t steps);
  void SendOrder();
  bool AllShardsAt(uint64_t ShardState::*stage) const;

  CoordinatorContext& context_;
  Stage stage_ = Stage::kNotBegun;
  Replacement order_;
  std::string source_name_;
  bool committed_ = false;  // some shard may have replaced its weights
};

}  // namespace weir
