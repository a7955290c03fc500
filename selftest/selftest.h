// Checks a device against float64 references, trains a small model on it, and times it.
#pragma once

#include <functional>
#include <optional>

#include "selftest/speeds.h"

namespace weir {

// docs/cuda.md describes the report. Only a device that cannot be opened is a failure. `open` may
// be called on another thread.
StatusOr<Json> SelfTest(const std::function<StatusOr<TrainingDevice>()>& open,
                        const std::optional<SpeedSizes>& sizes = std::nullopt);

std::string SelfTestText(const Json& report);

// Names the checks that failed.
Status Verdict(const Json& report);

}  // namespace weir
