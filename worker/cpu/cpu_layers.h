#pragma once

#include "common/params/device/device.h"

namespace weir {

// The CPU with its layer kernels; 0 threads means one for each usable core. All work is cut into
// tiles that do not depend on the number of threads, so neither do the results.
TrainingDevice OpenCpu(int threads);

}  // namespace weir
