#include "worker/client/borrower.h"

#include <algorithm>

namespace weir {

void Borrower::BeginPass(int64_t samples, int64_t batch_size, int64_t end) {
  ask_.samples = samples;
  ask_.batch_size = batch_size;
  ask_.end = end;
  asked_ = false;
}

bool Borrower::has_batch() const {
  return std::ranges::any_of(stock_, [this](const Lease& batch) { return InPass(batch); });
}

Lease Borrower::Take() {
  const auto first =
      std::ranges::find_if(stock_, [this](const Lease& batch) { return InPass(batch); });
  Require(first != stock_.end(), "a batch is taken only if there is one");
  const Lease batch = *first;
  stock_.erase(first);
  ++taken_;
  asked_ = false;
  return batch;
}

void Borrower::NoteStep() { per_step_ = std::clamp<int64_t>(std::exchange(taken_, 0), 1, 32); }

Status Borrower::OnBatches(const Batches& batches) {
  for (const Lease& batch : batches.leases) {
    if (batch.begin < 0 || batch.begin > kMaxPosition || batch.count < 1 ||
        batch.count > kMaxSamples || stock_.size() > 8 * kMostBorrowed)
      return Failed("a batch of {} samples from position {}", batch.count, batch.begin);
    stock_.push_back(batch);
    ++received_;
  }
  told_ = {.lent = batches.lent, .used = batches.used};
  return OkStatus();
}

void Borrower::Reset(uint64_t era) {
  ask_.era = era;
  ask_.wanted = received_ = 0;
  asked_ = false;
  stock_.clear();
  told_ = {};
}

std::optional<Ask> Borrower::TakeAsk() {
  if (ask_.end == 0) return std::nullopt;
  const int64_t usable =
      std::ranges::count_if(stock_, [this](const Lease& batch) { return InPass(batch); });
  const int64_t wanted = received_ - usable + per_step_ + 1;
  if (std::exchange(asked_, true) && wanted <= ask_.wanted && ask_.spent.empty())
    return std::nullopt;
  ask_.wanted = wanted;
  Ask ask = ask_;
  ask_.spent.clear();
  return ask;
}

}  // namespace weir
