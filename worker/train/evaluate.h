#pragma once

#include <functional>
#include <optional>

#include "worker/train/network.h"

namespace weir {

// The batch size for evaluation. It is large enough for efficient matrix products whatever the
// training batch size is, unless the activations would take too much memory.
int64_t EvaluationRows(const ModelSpec& model, int64_t inputs);

struct TestScore {
  double loss = 0;                 // the mean over rows
  std::optional<double> accuracy;  // set only with cross-entropy
};

// Calls `visit` with the dataset's rows in order, in batches of `rows`. Stops at the first failure.
Status ForEachBatch(const Dataset& data, int64_t rows,
                    const std::function<Status(const Batch&)>& visit);

// Scores the weights on the whole dataset. `between`, if set, is called after each batch, and ends
// the evaluation if it fails.
StatusOr<TestScore> Evaluate(Network& network, Network::Weights weights, const Dataset& data,
                             Loss loss, const std::function<Status()>& between = nullptr);

}  // namespace weir
