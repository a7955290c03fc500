// Makes the device test suite run on the CUDA plug-in, which is linked into the test program.
#include "common/params/device/cuda_plugin.h"
#include "tests/support/fixtures.h"

namespace weir {

extern "C" const CudaPlugin kWeirCudaPlugin;

StatusOr<TrainingDevice> TryTestDevice() { return kWeirCudaPlugin.open(0, 2); }

}  // namespace weir
