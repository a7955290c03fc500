#include "worker/client/id_numbers.h"

namespace weir {

std::span<const uint32_t> IdNumbers::Add(std::span<const int64_t> ids) {
  if (std::ranges::equal(ids, last_)) return last_numbers_;
  last_.assign(ids.begin(), ids.end());
  if (distinct_.empty()) {
    // The next table gets this map's memory while it is still in the cache.
    Map numbers(std::min(ids.size(), 2 * distinct_.capacity()));
    NumberLast(numbers);
  } else {
    for (size_t i = numbers_.size(); i < distinct_.size(); ++i) numbers_.emplace(distinct_[i], i);
    NumberLast(numbers_);
  }
  return last_numbers_;
}

void IdNumbers::NumberLast(Map& numbers) {
  last_numbers_.resize(last_.size());
  for (size_t i = 0; i < last_.size(); ++i) {
    const auto [entry, is_new] = numbers.try_emplace(last_[i], distinct_.size());
    if (is_new) distinct_.push_back(last_[i]);
    last_numbers_[i] = entry->second;
  }
}

void IdNumbers::Clear() {
  distinct_.clear();
  last_.clear();
  last_numbers_.clear();
  numbers_.clear();
}

}  // namespace weir
