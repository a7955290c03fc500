#include "common/device/cuda_plugin.h"
#include "gpu/cuda_layers.h"

namespace weir {
namespace {

int Count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

Status Check(cudaError_t error) {
  return error == cudaSuccess ? OkStatus() : Failed("{}", cudaGetErrorString(error));
}

StatusOr<TrainingDevice> Open(int index) {
  int count = 0;
  WEIR_TRY(Check(cudaGetDeviceCount(&count)));
  if (index >= count) return Failed("there is no GPU {}; this machine shows {}", index, count);
  WEIR_TRY(Check(cudaSetDevice(index)));
  cudaDeviceProp properties{};
  WEIR_TRY(Check(cudaGetDeviceProperties(&properties, index)));
  auto device = std::make_unique<CudaDevice>(fmt::format("cuda:{} ({})", index, properties.name));
  WEIR_ASSIGN(std::unique_ptr<LayerKernels> layers,
              OpenCudaLayers(*device, /*tensor_cores=*/properties.major >= 8));

  // A GPU that is too old for these kernels shows it here, while the CPU can still be chosen.
  WEIR_ASSIGN(const DeviceArray<float> probe, device->Allocate<float>(1));
  layers->Activate(Activation::kRelu, 1, probe.get(), probe.get());
  WEIR_TRY(device->Wait());
  return TrainingDevice{std::move(device), std::move(layers)};
}

}  // namespace

extern "C" const CudaPlugin kWeirCudaPlugin = {CUDART_VERSION, Count, Open};

}  // namespace weir
