// Small jobs, data and device arrays for tests.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/device/device.h"
#include "worker/data/dataset.h"

namespace weir {

// The CPU, or the device that WEIR_TEST_DEVICE names; in the host harness, the CUDA back end.
StatusOr<TrainingDevice> TryTestDevice();

// Throws on failure, which fails the test with the reason.
void Must(const Status& status);
template <typename T>
T Must(StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// A classifier of 24 inputs and 3 classes, changed by "key.path=VALUE".
Job SmallJob(const std::vector<std::string>& overrides = {});

// Points around one centre for each class.
JobData SmallData(const Job& job, int64_t rows);

Array FloatArray(std::span<const float> values, int64_t width);

// Uniform between -scale and scale.
std::vector<float> RandomFloats(size_t count, uint64_t seed, float scale = 1);

// The largest |a - b| / (1 + |b|); infinite if the sizes differ or any value is NaN.
template <typename A, typename B>
double Difference(const std::vector<A>& a, const std::vector<B>& b) {
  double most = a.size() == b.size() ? 0 : HUGE_VAL;
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    const double difference = std::abs(double{a[i]} - b[i]) / (1 + std::abs(b[i]));
    most = std::isnan(difference) ? HUGE_VAL : std::max(most, difference);
  }
  return most;
}

template <typename T>
class OnDevice {
 public:
  OnDevice(Device& device, const std::vector<T>& values)
      : device_(&device), size_(values.size()), memory_(Must(device.Allocate<T>(size_))) {
    Write(values);
  }
  T* get() const { return memory_.get(); }
  void Write(const std::vector<T>& values) {
    device_->Upload(get(), values.data(), size_ * sizeof(T));
  }
  std::vector<T> Read() const {
    std::vector<T> values(size_);
    device_->Download(values.data(), get(), size_ * sizeof(T));
    Must(device_->Wait());
    return values;
  }

 private:
  Device* device_;
  size_t size_;
  DeviceArray<T> memory_;
};

}  // namespace weir
