#include "common/params/device/cuda_plugin.h"

#include <dlfcn.h>

#include <filesystem>

namespace weir {
namespace {

// Neither the driver nor a plug-in is ever unloaded, because CUDA keeps threads running in them.
void* Driver() { return dlopen("libcuda.so.1", RTLD_LAZY); }

// A driver can run programs that were built with its own major version of CUDA or an older one.
Status CheckDriver(int needed) {
  const auto get_version = reinterpret_cast<int (*)(int*)>(dlsym(Driver(), "cuDriverGetVersion"));
  int version = 0;
  if (get_version == nullptr || get_version(&version) != 0 || version / 1000 >= needed / 1000)
    return OkStatus();
  return Failed("the NVIDIA driver is too old: it supports CUDA {}.{}, and this Weir needs CUDA {}",
                version / 1000, version % 1000 / 10, needed / 1000);
}

}  // namespace

bool HasCudaDriver() { return Driver() != nullptr; }

StatusOr<const CudaPlugin*> LoadCudaPlugin(const std::string& path) {
  std::error_code unused;
  if (!std::filesystem::exists(path, unused)) return Failed("this Weir was built without CUDA");
  // This is checked first, because loading cuBLAS would waste time and memory on every machine
  // without a GPU.
  if (!HasCudaDriver()) return Failed("no NVIDIA driver is installed");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto* plugin = static_cast<const CudaPlugin*>(
      library != nullptr ? dlsym(library, kCudaPluginSymbol) : nullptr);
  if (plugin == nullptr) return Failed("cannot load the CUDA plug-in: {}", dlerror());
  WEIR_TRY(CheckDriver(plugin->cuda_version));
  return plugin;
}

}  // namespace weir
