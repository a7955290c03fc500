#include "worker/data/scaling.h"

#include <algorithm>
#include <cmath>

#include "common/base/process.h"
#include "common/base/thread_pool.h"

namespace weir {
namespace {

// The sums are of differences from each column's first value, so that a large mean does not cancel
// the digits of the variance.
struct ColumnSums {
  std::vector<float> origin, least, most;
  std::vector<double> sum, squares;
};

// Each thread takes different columns, so every sum is added in row order. The threads go through
// the rows together, so data on a disk is read only once.
ColumnSums SumColumns(const Dataset& data) {
  constexpr size_t kTileColumns = 2048;
  constexpr size_t kBandValues = size_t{1} << 23;
  const auto width = static_cast<size_t>(data.width());
  std::vector<float> row(width);
  data.ReadInputs(0, 0, row);
  ColumnSums sums{row, row, row, std::vector<double>(width), std::vector<double>(width)};
  const size_t tiles = (width + kTileColumns - 1) / kTileColumns;
  ThreadPool pool(std::min(UsableCores(), static_cast<int>(tiles)), /*keep_denormals=*/true);
  const auto band = static_cast<int64_t>(kBandValues / width + 1);
  for (int64_t first = 1; first < data.rows(); first += band) {
    pool.ForEach(tiles, [&](size_t tile, size_t /*thread*/) {
      const size_t begin = tile * kTileColumns;
      const size_t end = std::min(begin + kTileColumns, width);
      for (int64_t r = first; r < std::min(first + band, data.rows()); ++r) {
        data.ReadInputs(r, static_cast<int64_t>(begin), std::span(row).subspan(begin, end - begin));
        for (size_t c = begin; c < end; ++c) {
          const double offset = double{row[c]} - sums.origin[c];
          sums.sum[c] += offset;
          sums.squares[c] += offset * offset;
        }
        for (size_t c = begin; c < end; ++c) {
          sums.least[c] = std::min(sums.least[c], row[c]);
          sums.most[c] = std::max(sums.most[c], row[c]);
        }
      }
    });
  }
  return sums;
}

}  // namespace

InputScaling FitScaling(const Dataset& data, Normalize normalize) {
  if (normalize == Normalize::kNone) return {};
  const ColumnSums sums = SumColumns(data);
  const auto rows = static_cast<double>(data.rows());
  const auto width = static_cast<double>(data.width());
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
    for (int64_t c = 0; c < data.width(); ++c) centre += mean(c);
    centre /= width;
    for (int64_t c = 0; c < data.width(); ++c)
      spread += variance(c) + (mean(c) - centre) * (mean(c) - centre);
    add(centre, std::sqrt(spread / width));
    return scaling;
  }
  for (int64_t c = 0; c < data.width(); ++c) {
    const double least = sums.least[c];
    const double most = sums.most[c];
    if (normalize == Normalize::kStandard) add(mean(c), std::sqrt(variance(c)));
    if (normalize == Normalize::kMinMax) add(least, most - least);
    if (normalize == Normalize::kMaxAbs) add(0, std::max(-least, most));
  }
  // Standardising would give a rare category a huge value.
  for (const ColumnEncoding& column : data.encoding) {
    std::fill_n(scaling.shift.begin() + column.first, column.categories, 0.0F);
    std::fill_n(scaling.scale.begin() + column.first, column.categories, 1.0F);
  }
  return scaling;
}

std::vector<float> ColumnMeans(const Dataset& data) {
  std::vector<float> row(data.width());
  std::vector<double> sums(row.size());
  std::vector<double> counts(row.size());
  for (int64_t r = 0; r < data.rows(); ++r) {
    data.ReadEncoded(r, 0, row);
    for (size_t c = 0; c < row.size(); ++c) {
      sums[c] += std::isnan(row[c]) ? 0 : row[c];
      counts[c] += std::isnan(row[c]) ? 0 : 1;
    }
  }
  for (size_t c = 0; c < row.size(); ++c)
    row[c] = static_cast<float>(sums[c] / std::max(counts[c], 1.0));
  return row;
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
