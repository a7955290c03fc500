#pragma once

#include "common/params/tables/table_spec.h"

namespace weir {

// One step of a table's optimizer. The formulas and constants are those of PyTorch's SGD, Adagrad
// and SparseAdam. Row-wise Adagrad keeps one sum for a row, of the mean square of its gradient.
class RowStep {
 public:
  // `number` counts the table's steps from 1.
  RowStep(const TableSpec& table, int64_t number, float rate);

  // Returns false if the row's values are no longer finite.
  bool Update(RowHead& row, const float* gradient) const;

 private:
  RowOptimizer optimizer_;
  size_t width_;
  float rate_;
};

}  // namespace weir
