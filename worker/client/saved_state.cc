#include "worker/client/saved_state.h"

#include <algorithm>

namespace weir {

void SavedState::BeginGeneration(uint64_t checkpoint) {
  to_load_ = checkpoint;
  loaded_slot_.reset();
  pending_ = {};
}

void SavedState::LoadIfDue(const JobConnection& connection) {
  const uint64_t checkpoint = std::exchange(to_load_, 0);
  if (checkpoint == 0 || directory_ == nullptr) return;
  loaded_checkpoint_ = checkpoint;
  loaded_slot_ = directory_->Load(checkpoint, replica_);
  // The saved local weights are right only if the shards still have the checkpoint's weights, which
  // have the update number 1.
  const auto unchanged = [](const Subscription& each) { return each.version().number == 1; };
  if (loaded_slot_ && std::ranges::all_of(connection.subscriptions(), unchanged))
    replica_.TrustLocalWeights();
}

void SavedState::BeforeStep(int64_t last_step, int64_t slot) {
  loaded_slot_.reset();
  if (pending_.id == 0 || last_step < pending_.step) return;
  if (directory_ != nullptr) directory_->Save(pending_, slot, replica_);
  last_barrier_ = std::exchange(pending_, {}).id;
}

void SavedState::SaveFinal(const Barrier& barrier, int64_t slot) {
  if (directory_ != nullptr) directory_->Save(barrier, loaded_slot_.value_or(slot), replica_);
}

std::vector<std::string> SavedState::TakeWarnings() {
  return directory_ != nullptr ? directory_->TakeWarnings() : std::vector<std::string>();
}

}  // namespace weir
