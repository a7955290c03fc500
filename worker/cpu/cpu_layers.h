#pragma once

#include "common/params/device/device.h"

namespace weir {

// Opens the CPU as a training device. 0 threads means one for each usable core. The work is divided
// into tiles that do not depend on the number of threads, so the results do not depend on it
// either.
TrainingDevice OpenCpu(int threads);

}  // namespace weir
