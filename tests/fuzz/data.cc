// Fuzzes the data readers. The input is a table, an IDX file or an .npy file, and may be gzipped.
// If it is accepted, every row must be readable and finite.
#include <sys/mman.h>

#include <cmath>

#include "common/base/files.h"
#include "tests/fuzz/target.h"
#include "worker/data/read_files.h"

void Fuzz(std::string_view input) {
  const weir::Descriptor file(memfd_create("input", 0));
  weir::Require(weir::WriteAll(file.get(), input), "the input fits in memory");
  std::vector<weir::Selection> selections(3);
  selections[1].label_columns = {"-1"};
  selections[1].id_column = "0";
  selections[1].keep_ids = selections[1].classes = true;
  selections[2].known_inputs = {"a", "b"};
  for (const weir::Selection& selection : selections) {
    const weir::StatusOr<weir::RawData> raw = weir::ReadRawData(
        fmt::format("/proc/self/fd/{}", file.get()), selection, {.enabled = false});
    if (!raw.ok()) continue;
    const weir::Array& array = raw->values;
    weir::Require(std::ssize(raw->labels) == array.rows * raw->label_width,
                  "each row has its labels");
    weir::Require(raw->ids.empty() || std::ssize(raw->ids) == array.rows, "each row has its id");
    std::vector<float> values(array.width);
    for (int64_t row = 0; row < array.rows; ++row) {
      array.ReadRow(row, values.data());
      for (const float value : values) weir::Require(std::isfinite(value), "values are finite");
    }
  }
}
