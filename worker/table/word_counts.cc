#include "worker/table/word_counts.h"

namespace weir {

size_t WordCounts::Add(const std::string& word, int64_t count) {
  const auto found = indices_.find(word);
  const bool known = found != indices_.end();
  if (!known && words_.size() <= kMost) {
    indices_.emplace(word, words_.size());
    words_.push_back(word);
    counts_.push_back(0);
  }
  const size_t index = known ? found->second : words_.size() - 1;
  counts_[index] += count;
  return index;
}

}  // namespace weir
