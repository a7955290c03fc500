#include "worker/data/split.h"

#include <algorithm>
#include <cmath>

#include "common/base/random.h"

namespace weir {

// The rows are sorted by label, in random order among equal labels, and are taken at even
// intervals.
StatusOr<Dataset> SplitOff(Dataset& data, double fraction, bool classes, uint64_t seed) {
  const int64_t rows = data.rows();
  const uint64_t key = RandomKey(seed, RandomUse::kSplit, 0);
  std::vector<std::tuple<float, uint64_t, int64_t>> order;
  order.reserve(rows);
  std::vector<float> labels(data.labels ? data.labels->width : 1);
  for (int64_t row = 0; row < rows; ++row) {
    if (data.labels) data.labels->ReadRow(data.ArrayRow(row), labels.data());
    order.emplace_back(labels[0], RandomBits(key, row), data.ArrayRow(row));
  }
  std::ranges::sort(order);

  const int64_t wanted = std::llround(fraction * static_cast<double>(rows));
  std::vector<int64_t> kept;
  std::vector<int64_t> taken;
  auto owed = static_cast<int64_t>(RandomBits(key, rows) % rows);
  for (int64_t i = 0; i < rows; ++i) {
    const bool first_of_class =
        i == 0 || (classes && std::get<float>(order[i]) != std::get<float>(order[i - 1]));
    owed += wanted;
    const bool take = owed >= rows && !first_of_class;
    if (take) owed -= rows;
    (take ? taken : kept).push_back(std::get<int64_t>(order[i]));
  }
  if (taken.empty()) {
    return Invalid("data.validation_split: {} of {} rows leaves none to validate on", fraction,
                   rows);
  }
  std::ranges::sort(kept);
  std::ranges::sort(taken);
  Dataset part = data;
  data.subset = std::move(kept);
  part.subset = std::move(taken);
  return part;
}

}  // namespace weir
