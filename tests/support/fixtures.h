// Small jobs, data and device arrays for tests.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/params/device/device.h"
#include "selftest/generated_data.h"
#include "selftest/probe.h"

namespace weir {

// Opens the device that WEIR_TEST_DEVICE names, or the CPU. The host harness opens the CUDA back
// end.
StatusOr<TrainingDevice> TryTestDevice();

// A classifier of 24 inputs and 3 classes, changed by "key.path=VALUE".
Job SmallJob(const std::vector<std::string>& overrides = {});

// Generates data in which each class is a cloud of points around its own centre.
JobData SmallData(const Job& job, int64_t rows);

}  // namespace weir
