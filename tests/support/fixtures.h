// Small jobs, data and device arrays for tests.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/params/device/device.h"
#include "selftest/generated_data.h"
#include "selftest/probe.h"

namespace weir {

// The CPU, or the device that WEIR_TEST_DEVICE names; in the host harness, the CUDA back end.
StatusOr<TrainingDevice> TryTestDevice();

// A classifier of 24 inputs and 3 classes, changed by "key.path=VALUE".
Job SmallJob(const std::vector<std::string>& overrides = {});

// Points around one centre for each class.
JobData SmallData(const Job& job, int64_t rows);

}  // namespace weir
