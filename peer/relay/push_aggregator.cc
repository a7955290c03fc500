#include "peer/relay/push_aggregator.h"

namespace weir {

StatusOr<PushAggregator> PushAggregator::Create(const Job& job, const Manifest& manifest, int shard,
                                                CpuDevice& device) {
  WEIR_ASSIGN(Shard sum, Shard::Create(job, manifest, shard, device));
  return PushAggregator(job, std::move(sum));
}

Status PushAggregator::OnPiece(uint64_t worker, const Piece& piece) {
  WEIR_ASSIGN(PushDeltas* const deltas, gate_.Arriving(worker, piece.incarnation, piece.step));
  return deltas != nullptr ? Within("its push was bad", shard_.Receive(piece, *deltas))
                           : OkStatus();
}

Status PushAggregator::OnPush(PeerId link, uint64_t worker, const Push& push, double now) {
  WEIR_ASSIGN(PushDeltas* const deltas, gate_.Arriving(worker, push.incarnation, push.step));
  if (deltas == nullptr) return OkStatus();
  WEIR_TRY(Within("its push was bad", shard_.Receive(push, *deltas)));
  gate_.Accept(worker, push);
  links_[worker] = link;
  if (!first_arrival_) first_arrival_ = now;
  Aggregate(/*in_any_order=*/false);
  return OkStatus();
}

void PushAggregator::Aggregate(bool in_any_order) {
  for (auto& [worker, push, deltas] : gate_.TakeReady(in_any_order)) {
    shard_.Aggregate(push, std::move(deltas));
    samples_ += push.samples;
    push.payload = nullptr;
    aggregated_.push_back({{links_.at(worker)}, std::move(push)});
  }
}

bool PushAggregator::Due(double now) const {
  return first_arrival_ && (gate_.UpdateDue() || now > *first_arrival_ + most_seconds_);
}

StatusOr<std::optional<Bundle>> PushAggregator::Flush() {
  if (!std::exchange(first_arrival_, std::nullopt)) return std::nullopt;
  Aggregate(/*in_any_order=*/true);
  gate_.AcknowledgeAll();
  links_.clear();
  WEIR_ASSIGN(Payload sum, shard_.TakeLargest());
  sums_ += sum ? 1 : 0;
  return Bundle{std::exchange(aggregated_, {}), /*summed=*/true, std::move(sum)};
}

}  // namespace weir
