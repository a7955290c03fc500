// An IDX or .npy file, gzipped or not. Every row of what is taken has to be there, and finite.
#include <sys/mman.h>

#include <cmath>

#include "common/base/files.h"
#include "tests/fuzz/target.h"
#include "worker/data/array_file.h"

void Fuzz(std::string_view input) {
  const weir::Descriptor file(memfd_create("input", 0));
  weir::Require(weir::WriteAll(file.get(), input), "the input fits in memory");
  const weir::StatusOr<weir::Array> array =
      weir::ReadArrayFile(fmt::format("/proc/self/fd/{}", file.get()));
  if (!array.ok()) return;
  std::vector<float> values(array->width);
  for (int64_t row = 0; row < array->rows; ++row) {
    array->ReadRow(row, values.data());
    for (const float value : values) weir::Require(std::isfinite(value), "values are finite");
  }
}
