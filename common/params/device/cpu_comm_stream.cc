// The CPU's CommStream does its work at once on the calling thread, because the backward pass is
// using the thread pool.
#include "common/params/device/comm_math.h"
#include "common/params/device/comm_stream.h"
#include "common/params/device/cpu_device.h"
#include "common/params/device/cpu_passes.h"

namespace weir {
namespace {

class CpuCommStream final : public CommStream {
  bool on_gpu() const override { return false; }
  Stream stream() const override { return nullptr; }
  void CreateEvents(size_t /*count*/) override {}
  void RecordEvent(size_t /*event*/) override {}
  void Attach() override {}
  void WaitForEvent(size_t /*event*/) override {}

  void Add(float* target, const float* values, size_t count) override {
    AddValues({values, count}, 1, target);
  }
  void Add(uint16_t* target, const uint16_t* values, size_t count) override {
    for (size_t i = 0; i < count; ++i)
      target[i] = ToBf16(FromBf16(target[i]) + FromBf16(values[i]));
  }
  void Scale(float* values, size_t count, float factor) override {
    for (size_t i = 0; i < count; ++i) values[i] = Scaled(values[i], factor);
  }
  void Narrow(uint16_t* to, const float* from, size_t count, float factor) override {
    for (size_t i = 0; i < count; ++i) to[i] = ToBf16(Scaled(from[i], factor));
  }
  void Widen(float* to, const uint16_t* from, size_t count) override {
    for (size_t i = 0; i < count; ++i) to[i] = FromBf16(from[i]);
  }

  void StartUpload(void* device, const void* host, size_t bytes) override {
    std::memcpy(device, host, bytes);
  }
  void StartDownload(void* host, const void* device, size_t bytes) override {
    std::memcpy(host, device, bytes);
  }
  Status Wait() override { return OkStatus(); }
};

}  // namespace

std::unique_ptr<CommStream> CpuDevice::OpenCommStream() {
  return std::make_unique<CpuCommStream>();
}

}  // namespace weir
