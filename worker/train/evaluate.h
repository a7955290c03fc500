#pragma once

#include <functional>
#include <optional>

#include "worker/train/network.h"

namespace weir {

// Enough for efficient products, whatever the training batch, unless the activations are huge.
int64_t EvaluationRows(const ModelSpec& model, int64_t inputs);

struct TestScore {
  double loss = 0;                 // the mean over rows
  std::optional<double> accuracy;  // for cross-entropy
};

// Calls `visit` with the rows in order, in batches of `rows`, until it fails.
Status ForEachBatch(const Dataset& data, int64_t rows,
                    const std::function<Status(const Batch&)>& visit);

// `between`, if set, is called after each batch and may end the evaluation.
StatusOr<TestScore> Evaluate(Network& network, Network::Weights weights, const Dataset& data,
                             Loss loss, const std::function<Status()>& between = nullptr);

}  // namespace weir
