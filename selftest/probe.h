// Helpers that put values on a device, read them back and compare them.
#pragma once

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "common/params/device/device.h"

namespace weir {

// Throws an exception with the reason if the status is a failure, which ends the current check.
inline void Must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(Reason(status));
}
template <typename T>
T Must(StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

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

// An array on a device, initialised from a vector. The device must outlive it.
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
