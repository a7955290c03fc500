#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

namespace weir {

// The distinct texts of one column, in the order in which they were added, with their counts.
class WordCounts {
 public:
  // Once it has one text more than this, every new text counts as that last one.
  static constexpr size_t kMost = 100'000;

  // Returns the text's index.
  size_t Add(const std::string& word, int64_t count = 1);

  const std::vector<std::string>& words() const { return words_; }
  const std::vector<int64_t>& counts() const { return counts_; }

 private:
  std::vector<std::string> words_;
  std::vector<int64_t> counts_;
  std::unordered_map<std::string, size_t> indices_;
};

}  // namespace weir
