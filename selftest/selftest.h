// Checks a device against float64 references, trains a small model on it, and times it.
#pragma once

#include <functional>
#include <optional>

#include "selftest/speeds.h"

namespace weir {

// Returns the report that docs/cuda.md describes. Fails only if the device cannot be opened, so
// pass the report to Verdict. `open` may be called on another thread.
StatusOr<Json> SelfTest(const std::function<StatusOr<TrainingDevice>()>& open,
                        const std::optional<SpeedSizes>& sizes = std::nullopt);

// Formats the report as tables.
std::string SelfTestText(const Json& report);

// Returns OK if every check passed, and otherwise an error that says what failed.
Status Verdict(const Json& report);

}  // namespace weir
