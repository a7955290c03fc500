#include "worker/client/batch_prefetcher.h"

#include <algorithm>

namespace weir {

void BatchPrefetcher::BeginPass(int64_t samples, int64_t batch_size, int64_t end, int64_t planned) {
  request_.samples = samples;
  request_.batch_size = batch_size;
  request_.end = end;
  request_.planned = planned;
  asked_ = false;
}

bool BatchPrefetcher::has_batch() const {
  return std::ranges::any_of(ready_, [this](const Lease& batch) { return InPass(batch); });
}

Lease BatchPrefetcher::Take() {
  const auto first =
      std::ranges::find_if(ready_, [this](const Lease& batch) { return InPass(batch); });
  Require(first != ready_.end(), "a batch is taken only if there is one");
  const Lease batch = *first;
  ready_.erase(first);
  ++taken_;
  asked_ = false;
  return batch;
}

void BatchPrefetcher::NoteStep() {
  per_step_ = std::clamp<int64_t>(std::exchange(taken_, 0), 1, 32);
}

Status BatchPrefetcher::OnGrant(const BatchGrant& batches) {
  for (const Lease& batch : batches.leases) {
    if (batch.begin < 0 || batch.begin > kMaxPosition || batch.count < 1 ||
        batch.count > kMaxSamples || ready_.size() > 8 * kMostPrefetched)
      return Failed("a batch of {} samples from position {}", batch.count, batch.begin);
    ready_.push_back(batch);
    ++received_;
  }
  last_grant_ = {.assigned = batches.assigned, .used = batches.used};
  return OkStatus();
}

void BatchPrefetcher::Reset(uint64_t generation) {
  request_.generation = generation;
  request_.wanted = received_ = 0;
  asked_ = false;
  ready_.clear();
  last_grant_ = {};
}

std::optional<BatchRequest> BatchPrefetcher::TakeRequest(int64_t steps) {
  if (request_.end == 0) return std::nullopt;
  const int64_t usable =
      std::ranges::count_if(ready_, [this](const Lease& batch) { return InPass(batch); });
  const int64_t wanted = received_ - usable + steps * per_step_ + 1;
  if (std::exchange(asked_, true) && wanted <= request_.wanted && request_.spent.empty())
    return std::nullopt;
  request_.wanted = wanted;
  BatchRequest request = request_;
  request_.spent.clear();
  return request;
}

}  // namespace weir
