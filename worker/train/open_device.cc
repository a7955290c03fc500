#include "worker/train/open_device.h"

#include <charconv>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/params/device/cuda_plugin.h"
#include "worker/cpu/cpu_layers.h"

namespace weir {
namespace {

StatusOr<TrainingDevice> OpenCuda(int index, int threads) {
  WEIR_ASSIGN(const CudaPlugin* plugin, LoadCudaPlugin(PluginPath(kCudaPluginFile)));
  return plugin->open(index, threads);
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
  StatusOr<TrainingDevice> gpu = OpenCuda(choice.index.value_or(0), threads);
  if (gpu.ok()) return gpu;
  if (choice.kind == DeviceChoice::Kind::kCuda) return Within("--device cuda", gpu.status());
  if (HasCudaDriver()) LogWarning("using the CPU, not a GPU: {}", Reason(gpu.status()));
  return OpenCpu(threads);
}

int CountGpus() {
  const StatusOr<const CudaPlugin*> plugin = LoadCudaPlugin(PluginPath(kCudaDeltaPluginFile));
  return plugin.ok() ? (*plugin)->count() : 0;
}

}  // namespace weir
