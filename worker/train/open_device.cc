#include "worker/train/open_device.h"

#include <dlfcn.h>

#include <charconv>
#include <filesystem>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/device/cuda_plugin.h"
#include "worker/cpu/cpu_layers.h"

namespace weir {
namespace {

// Neither the driver nor the plug-in is ever unloaded: CUDA keeps threads running in them.
void* Driver() { return dlopen("libcuda.so.1", RTLD_LAZY); }
bool HasDriver() { return Driver() != nullptr; }

// A driver runs programs of its own major version of CUDA, and older ones.
Status CheckDriver(int needed) {
  const auto get_version = reinterpret_cast<int (*)(int*)>(dlsym(Driver(), "cuDriverGetVersion"));
  int version = 0;
  if (get_version == nullptr || get_version(&version) != 0 || version / 1000 >= needed / 1000)
    return OkStatus();
  return Failed("the NVIDIA driver is too old: it supports CUDA {}.{}, and this Weir needs CUDA {}",
                version / 1000, version % 1000 / 10, needed / 1000);
}

StatusOr<const CudaPlugin*> LoadPlugin() {
  const std::filesystem::path path =
      std::filesystem::path(ProgramPath()).parent_path().parent_path() / "lib" / kCudaPluginFile;
  std::error_code unused;
  if (!std::filesystem::exists(path, unused)) return Failed("this Weir was built without CUDA");
  // Asked first, because loading cuBLAS costs time and memory on every machine without a GPU.
  if (!HasDriver()) return Failed("no NVIDIA driver is installed");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* plugin = library != nullptr ? dlsym(library, kCudaPluginSymbol) : nullptr;
  if (plugin == nullptr) return Failed("cannot load the CUDA plug-in: {}", dlerror());
  return static_cast<const CudaPlugin*>(plugin);
}

StatusOr<TrainingDevice> OpenCuda(int index) {
  WEIR_ASSIGN(const CudaPlugin* plugin, LoadPlugin());
  WEIR_TRY(CheckDriver(plugin->cuda_version));
  return plugin->open(index);
}

}  // namespace

StatusOr<DeviceChoice> DeviceChoice::Parse(const std::string& text) {
  if (text == "cpu") return DeviceChoice{Kind::kCpu};
  const size_t colon = text.find(':');
  if (const std::string kind = text.substr(0, colon); kind == "auto" || kind == "cuda") {
    DeviceChoice choice{kind == "auto" ? Kind::kAuto : Kind::kCuda};
    if (colon == std::string::npos) return choice;
    const std::string_view digits = std::string_view(text).substr(colon + 1);
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), choice.index.emplace());
    if (error == std::errc() && end == digits.end() && choice.index >= 0) return choice;
  }
  return Invalid("--device: expected auto, cpu, cuda or cuda:N, found '{}'", text);
}

StatusOr<TrainingDevice> OpenDevice(const DeviceChoice& choice, int threads) {
  if (choice.kind == DeviceChoice::Kind::kCpu) return OpenCpu(threads);
  StatusOr<TrainingDevice> gpu = OpenCuda(choice.index.value_or(0));
  if (gpu.ok()) return gpu;
  if (choice.kind == DeviceChoice::Kind::kCuda) return Within("--device cuda", gpu.status());
  if (HasDriver()) LogWarning("using the CPU, not a GPU: {}", Reason(gpu.status()));
  return OpenCpu(threads);
}

int CountGpus() {
  const StatusOr<const CudaPlugin*> plugin = LoadPlugin();
  return plugin.ok() ? (*plugin)->count() : 0;
}

}  // namespace weir
