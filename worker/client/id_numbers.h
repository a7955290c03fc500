#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <span>
#include <vector>

namespace weir {

// Numbers distinct ids from 0, in the order in which they first occur. A step usually prefetches,
// reads and trains one list of a table's ids, and that list is hashed only once.
class IdNumbers {
 public:
  // Returns the number of each id. The result is valid until the next change.
  std::span<const uint32_t> Add(std::span<const int64_t> ids);
  // Whether it has been given this list and no other.
  bool HasOnly(std::span<const int64_t> ids) const {
    return numbers_.empty() && std::ranges::equal(ids, last_);
  }
  // The ids by their numbers.
  std::span<const int64_t> distinct() const { return distinct_; }
  void Clear();

 private:
  using Map = absl::flat_hash_map<int64_t, uint32_t>;

  void NumberLast(Map& numbers);

  std::vector<int64_t> distinct_;
  std::vector<int64_t> last_;  // the last list
  std::vector<uint32_t> last_numbers_;
  Map numbers_;  // empty until a second list comes
};

}  // namespace weir
