// The Prometheus metrics of shards and workers. docs/metrics.md lists them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "common/params/block_store.h"
#include "common/protocol/messages.h"

namespace weir {

// One time series. A name that ends in _total is a counter, and any other name is a gauge. The text
// that the views point to must be static. In a list of metrics, the series with the same name must
// be adjacent.
struct Metric {
  std::string_view name;
  std::string_view help;
  double value = 0;
  std::string_view phase = {};  // the label `phase`
  std::string subject = {};     // the label `name`: a logged value's or a table's
};

// The values that both shards and workers measure. A worker counts its own steps, and a shard
// counts all the steps that it aggregates.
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

// Appends the energy and power of a worker's machine to `metrics`. If the machine has no counter,
// it appends only weir_energy_available, with the value 0.
void AddMachineEnergy(const std::vector<Meter>& meters, std::optional<double> watts,
                      std::vector<Metric>& metrics);

}  // namespace weir
