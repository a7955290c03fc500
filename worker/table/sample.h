// A table's first rows, from which its layout is worked out.
#pragma once

#include "common/job/data_spec.h"
#include "worker/table/cells.h"

namespace weir {

inline constexpr size_t kMaxColumns = size_t{1} << 20;

enum class CellKind : uint8_t { kEmpty, kMissing, kNumber, kWord };

struct SampleRow {
  TextRecord record;
  std::vector<Cell> cells;  // without the empty ones past the table's width
  std::vector<CellKind> kinds;

  size_t Count(CellKind kind) const;
  size_t filled() const { return cells.size() - Count(CellKind::kEmpty); }
};

struct Sample {
  char delimiter = 0;
  size_t width = 0;  // the usual number of cells, without final columns that are always empty
  std::vector<SampleRow> rows;
};

// Chooses the delimiter and splits the first rows into cells. `head` begins at line `line`, and
// must outlive the sample. The sample has at least one row.
StatusOr<Sample> TakeSample(std::string_view head, int64_t line, char line_end,
                            const TableFormat& format);

}  // namespace weir
