// The entry point of libweir_cuda_delta.so, which has no layer kernels and does not need cuBLAS.
#include "common/params/device/cuda_plugin.h"
#include "gpu/open_gpu.h"

namespace weir {
namespace {

StatusOr<TrainingDevice> Open(int index, int threads) {
  WEIR_ASSIGN(Gpu gpu, OpenGpu(index, threads));
  return TrainingDevice{std::move(gpu.device), nullptr};
}

}  // namespace

extern "C" const CudaPlugin kWeirCudaPlugin = {CUDART_VERSION, CountCudaDevices, Open};

}  // namespace weir
