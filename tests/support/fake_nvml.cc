// NVML's functions for energy, with its units and error codes. There are three GPUs. The last is
// too old to have a counter. The others have the millijoules in the file $FAKE_NVML_FOLDER/INDEX
// or, without that variable, draw 200 W.
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

namespace {

enum Return {
  kSuccess,
  kUninitialized,
  kInvalidArgument,
  kNotSupported,
  kInsufficientSize = 7,
  kGpuIsLost = 15
};

constexpr std::array kGpus = {0U, 1U, 2U};
bool initialized = false;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

Return nvmlInit_v2() {
  initialized = true;
  return kSuccess;
}

Return nvmlDeviceGetCount_v2(unsigned* count) {
  *count = kGpus.size();
  return initialized ? kSuccess : kUninitialized;
}

Return nvmlDeviceGetHandleByIndex_v2(unsigned index, const unsigned** device) {
  if (index >= kGpus.size()) return kInvalidArgument;
  *device = &kGpus[index];
  return kSuccess;
}

Return nvmlDeviceGetUUID(const unsigned* device, char* uuid, unsigned length) {
  const int size = std::snprintf(uuid, length, "GPU-00000000-0000-0000-0000-%012u", *device);
  return size < static_cast<int>(length) ? kSuccess : kInsufficientSize;
}

Return nvmlDeviceGetTotalEnergyConsumption(const unsigned* device,
                                           unsigned long long* millijoules) {
  if (*device == kGpus.back()) return kNotSupported;
  if (const char* folder = std::getenv("FAKE_NVML_FOLDER")) {
    std::ifstream file(std::string(folder) + "/" + std::to_string(*device));
    return file >> *millijoules ? kSuccess : kGpuIsLost;
  }
  *millijoules =
      200 * (std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1));
  return kSuccess;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
