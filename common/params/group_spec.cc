#include "common/params/group_spec.h"

#include <algorithm>
#include <array>

namespace weir {

ArrayMember MemberOf(ArrayKind array) {
  constexpr std::array kMembers = {&BlockArrays::weights, &BlockArrays::residual,
                                   &BlockArrays::momentum, &BlockArrays::squares,
                                   &BlockArrays::local_weights};
  return kMembers.at(static_cast<size_t>(array));
}

GroupSpec MakeGroupSpec(const Job& job, StoreRole role, GroupKind kind) {
  GroupSpec spec{.kind = kind,
                 .arrays = {&BlockArrays::weights},
                 .in_place = job.cluster.exchange == ExchangeType::kAllReduce};
  if (job.relaying) {
    spec.arrays = {role == StoreRole::kWorker ? &BlockArrays::weights : &BlockArrays::residual};
    return spec;
  }
  if (!spec.in_place) spec.arrays.push_back(&BlockArrays::residual);
  if (job.scripted) return spec;  // the script owns its gradients and its optimizer

  const OptimizerSpec& optimizer = job.training.optimizer;
  const bool worker = role == StoreRole::kWorker;
  const bool optimizes = spec.in_place || worker == (optimizer.placement == Placement::kWorker);
  if (worker || optimizes) spec.arrays.push_back(&BlockArrays::gradient);
  if (optimizes && optimizer.keeps_momentum()) spec.arrays.push_back(&BlockArrays::momentum);
  if (optimizes && optimizer.keeps_squares()) spec.arrays.push_back(&BlockArrays::squares);
  if (optimizes && worker && !spec.in_place) spec.arrays.push_back(&BlockArrays::local_weights);
  return spec;
}

int BytesPerWeight(const Job& job, StoreRole role) {
  return static_cast<int>(MakeGroupSpec(job, role).arrays.size() * sizeof(float));
}

std::vector<ArrayKind> SavedArrays(const Job& job, StoreRole role) {
  const std::vector<ArrayMember> kept = MakeGroupSpec(job, role).arrays;
  std::vector<ArrayKind> saved = {ArrayKind::kWeights, ArrayKind::kResidual, ArrayKind::kMomentum,
                                  ArrayKind::kSquares, ArrayKind::kLocalWeights};
  std::erase_if(saved, [&](ArrayKind array) {
    return (role == StoreRole::kWorker && array == ArrayKind::kWeights) ||
           std::ranges::count(kept, MemberOf(array)) == 0;
  });
  return saved;
}

}  // namespace weir
