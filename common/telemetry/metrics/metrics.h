// The metrics of both daemons. docs/metrics.md lists them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "common/params/block_store.h"
#include "common/protocol/messages.h"

namespace weir {

// One series. A name that ends in _total is a counter, any other a gauge. All text is static, so
// labels are bounded; the series of one name are adjacent.
struct Metric {
  std::string_view name;
  std::string_view help;
  double value = 0;
  std::string_view phase = {};  // the only label
};

// What both kinds of daemon measure. A worker counts its own steps and a shard all that it folds.
struct TrainingMeasures {
  int64_t steps = 0;
  int64_t samples = 0;
  std::optional<double> loss;
  int64_t bytes_pushed = 0;
  int64_t bytes_pulled = 0;
  CompressStats compression;
  int64_t staleness = 0;
  std::optional<TimeSplit> seconds;
};

std::vector<Metric> ToMetrics(const TrainingMeasures& measures);

// A worker's view of its machine. Without a counter, only that is said.
void AddMachineEnergy(const std::vector<Meter>& meters, std::optional<double> watts,
                      std::vector<Metric>& metrics);

}  // namespace weir
