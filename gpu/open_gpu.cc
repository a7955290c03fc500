#include "gpu/open_gpu.h"

namespace weir {
namespace {

Status Check(cudaError_t error) {
  return error == cudaSuccess ? OkStatus() : Failed("{}", cudaGetErrorString(error));
}

}  // namespace

int CountCudaDevices() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

StatusOr<Gpu> OpenGpu(int index, int threads) {
  int count = 0;
  WEIR_TRY(Check(cudaGetDeviceCount(&count)));
  if (index >= count) return Failed("there is no GPU {}; this machine shows {}", index, count);
  WEIR_TRY(Check(cudaSetDevice(index)));
  cudaDeviceProp properties{};
  WEIR_TRY(Check(cudaGetDeviceProperties(&properties, index)));
  auto device = std::make_unique<CudaDevice>(fmt::format("cuda:{} ({})", index, properties.name),
                                             properties.multiProcessorCount, threads);

  // Run one small kernel, so that a GPU for which the plug-in has no code fails here.
  WEIR_ASSIGN(const DeviceArray<float> value, device->Allocate<float>(1));
  WEIR_ASSIGN(const DeviceArray<double> sum, device->Allocate<double>(1));
  device->delta_kernels().AddSquares(value.get(), 1, sum.get(), nullptr);
  WEIR_TRY(device->Wait());
  return Gpu{std::move(device), properties.major >= 8};
}

}  // namespace weir
