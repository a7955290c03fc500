// The part of weir._core that concerns embedding tables. Arrays are passed by their addresses.
#pragma once

#include "python/arguments.h"
#include "worker/client/table_client.h"

namespace weir {

// A table's index, and the address and the number of its ids.
using IdArray = std::tuple<uint32_t, uintptr_t, size_t>;
// Those ids, the address of a row for each, and the rows' stride in values.
using RowArray = std::tuple<IdArray, uintptr_t, size_t>;

inline TableIds ToTableIds(const IdArray& array) {
  const auto& [table, address, count] = array;
  return {table, {AtAddress<int64_t>(address), count}};
}

inline IdsAndRows ToIdsAndRows(const RowArray& array) {
  const auto& [ids, address, stride] = array;
  return {ToTableIds(ids), AtAddress<float>(address), stride};
}

// The table that a manifest's metadata describes with this key and text.
inline void DefineSavedTable(py::module_& module) {
  py::class_<TableSpec> type(module, "Table");
  type.def(py::init([](const std::string& key, const std::string& text) {
    return Take(ReadTables({{key, text}})).at(0);
  }));
  type.def_readonly("name", &TableSpec::name);
  type.def_readonly("width", &TableSpec::width);
  type.def("draw", [](const TableSpec& table, uintptr_t ids, size_t count, uintptr_t out) {
    const NewRows new_rows(table);
    const size_t width = table.width;
    for (size_t i = 0; i < count; ++i)
      new_rows.Draw(AtAddress<int64_t>(ids)[i], {AtAddress<float>(out) + i * width, width});
  });
  module.attr("TABLE_PREFIX") = kTablePrefix;
  module.attr("MAX_ROW_WIDTH") = kMostRowWidth;
  module.attr("MAX_MIN_COUNT") = kMostMinCount;
  module.attr("ROW_OPTIMIZERS") = Names(RowOptimizer{});
}

}  // namespace weir
