// The entry point of libweir_cuda.so, which has both the delta kernels and the layer kernels.
#include "common/params/device/cuda_plugin.h"
#include "gpu/cuda_layers.h"
#include "gpu/open_gpu.h"

namespace weir {
namespace {

StatusOr<TrainingDevice> Open(int index, int threads) {
  WEIR_ASSIGN(Gpu gpu, OpenGpu(index, threads));
  WEIR_ASSIGN(std::unique_ptr<LayerKernels> layers, OpenCudaLayers(*gpu.device, gpu.tensor_cores));
  return TrainingDevice{std::move(gpu.device), std::move(layers)};
}

}  // namespace

extern "C" const CudaPlugin kWeirCudaPlugin = {CUDART_VERSION, CountCudaDevices, Open};

}  // namespace weir
