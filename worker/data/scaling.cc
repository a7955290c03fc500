#include "worker/data/scaling.h"

#include <algorithm>
#include <cmath>

namespace weir {
namespace {

// Sums are taken about each column's first value, so that a large mean does not cancel the
// variance.
struct ColumnSums {
  std::vector<float> origin, least, most;
  std::vector<double> sum, squares;
};

ColumnSums SumColumns(const Array& inputs) {
  const auto width = static_cast<size_t>(inputs.width);
  std::vector<float> row(width);
  inputs.ReadRow(0, row.data());
  ColumnSums sums{row, row, row, std::vector<double>(width), std::vector<double>(width)};
  for (int64_t r = 1; r < inputs.rows; ++r) {
    inputs.ReadRow(r, row.data());
    for (size_t c = 0; c < width; ++c) {
      const double offset = double{row[c]} - sums.origin[c];
      sums.sum[c] += offset;
      sums.squares[c] += offset * offset;
    }
    for (size_t c = 0; c < width; ++c) {
      sums.least[c] = std::min(sums.least[c], row[c]);
      sums.most[c] = std::max(sums.most[c], row[c]);
    }
  }
  return sums;
}

}  // namespace

InputScaling FitScaling(const Array& inputs, Normalize normalize) {
  if (normalize == Normalize::kNone) return {};
  const ColumnSums sums = SumColumns(inputs);
  const auto rows = static_cast<double>(inputs.rows);
  const auto width = static_cast<double>(inputs.width);
  const auto mean = [&](int64_t c) { return sums.origin[c] + sums.sum[c] / rows; };
  const auto variance = [&](int64_t c) {
    return std::max(sums.squares[c] / rows - (sums.sum[c] / rows) * (sums.sum[c] / rows), 0.0);
  };

  InputScaling scaling{{}, {}};
  const auto add = [&](double shift, double spread) {
    scaling.shift.push_back(static_cast<float>(shift));
    scaling.scale.push_back(spread > 1e-30 ? static_cast<float>(1 / spread) : 1);
  };
  if (normalize == Normalize::kGlobal) {
    double centre = 0;
    double spread = 0;
    for (int64_t c = 0; c < inputs.width; ++c) centre += mean(c);
    centre /= width;
    for (int64_t c = 0; c < inputs.width; ++c)
      spread += variance(c) + (mean(c) - centre) * (mean(c) - centre);
    add(centre, std::sqrt(spread / width));
    return scaling;
  }
  for (int64_t c = 0; c < inputs.width; ++c) {
    const double least = sums.least[c];
    const double most = sums.most[c];
    if (normalize == Normalize::kStandard) add(mean(c), std::sqrt(variance(c)));
    if (normalize == Normalize::kMinMax) add(least, most - least);
    if (normalize == Normalize::kMaxAbs) add(0, std::max(-least, most));
  }
  return scaling;
}

void ApplyScaling(const InputScaling& scaling, std::span<float> row) {
  if (scaling.shift.size() == 1) {
    const float shift = scaling.shift[0];
    const float scale = scaling.scale[0];
    for (float& value : row) value = (value - shift) * scale;
    return;
  }
  for (size_t c = 0; c < row.size(); ++c) row[c] = (row[c] - scaling.shift[c]) * scaling.scale[c];
}

}  // namespace weir
