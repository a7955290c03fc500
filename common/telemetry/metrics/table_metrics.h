#pragma once

#include "common/telemetry/metrics/metrics.h"

namespace weir {

// Appends one shard's metrics of its tables. `memory` includes the copy that it keeps.
void AddTableMetrics(std::span<const TableSpec> tables, std::span<const TableCounts> counts,
                     int64_t memory, int64_t most_memory, std::vector<Metric>& metrics);

// Appends a worker's metrics of its look-ups.
void AddLookUpMetrics(const Report& report, std::vector<Metric>& metrics);

}  // namespace weir
