#include "common/telemetry/metrics/table_metrics.h"

namespace weir {

void AddTableMetrics(std::span<const TableSpec> tables, std::span<const TableCounts> counts,
                     int64_t memory, int64_t most_memory, std::vector<Metric>& metrics) {
  const auto add = [&](const char* name, const char* help, int64_t TableCounts::*count) {
    for (size_t i = 0; i < tables.size(); ++i)
      metrics.push_back({name, help, static_cast<double>(counts[i].*count), "", tables[i].name});
  };
  add("weir_table_rows", "Rows that this shard owns.", &TableCounts::rows);
  add("weir_table_bytes", "Memory of those rows.", &TableCounts::bytes);
  add("weir_table_lookups_total", "Ids that workers have asked for.", &TableCounts::lookups);
  add("weir_table_updates_total", "Steps of the optimizer on a row.", &TableCounts::updates);
  add("weir_table_evictions_total", "Rows evicted for max_rows.", &TableCounts::evictions);
  add("weir_table_refusals_total", "New rows not made for lack of memory.", &TableCounts::refusals);
  metrics.push_back({"weir_table_memory_bytes", "Memory of all rows and copies on this shard.",
                     static_cast<double>(memory)});
  metrics.push_back(
      {"weir_table_memory_limit_bytes", "tables.memory.", static_cast<double>(most_memory)});
}

void AddLookUpMetrics(const Report& report, std::vector<Metric>& metrics) {
  metrics.push_back({"weir_table_waits_total", "Look-ups that had to wait for a shard.",
                     static_cast<double>(report.row_waits)});
  metrics.push_back(
      {"weir_table_wait_seconds_total", "Time spent in those waits.", report.row_wait_seconds});
}

}  // namespace weir
