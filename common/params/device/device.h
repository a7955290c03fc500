// A place to compute: its memory and its kernels. No CUDA type appears above this header.
#pragma once

#include <memory>
#include <memory_resource>
#include <span>
#include <string>

#include "common/base/status.h"
#include "common/params/device/delta_kernels.h"
#include "common/params/device/layer_kernels.h"

namespace weir {

class CommStream;

// Owns device memory, which host code reaches only through Upload and Download.
template <typename T>
using DeviceArray = std::shared_ptr<T>;

// What the exchange needs. One thread at a time uses a device, and it outlives its arrays.
class Device {
 public:
  virtual ~Device() = default;

  // For people: "cpu (AVX2, 4 threads)".
  virtual std::string name() const = 0;

  virtual DeltaKernels& delta_kernels() = 0;

  // Zeroed, and aligned to 64 bytes. The failure says how much was asked for.
  template <typename T>
  StatusOr<DeviceArray<T>> Allocate(size_t count) {
    WEIR_ASSIGN(const std::shared_ptr<void> memory, AllocateBytes(count * sizeof(T)));
    return std::static_pointer_cast<T>(memory);
  }

  // Where copies, Wait and a block store's kernels go. Layer kernels use the default stream.
  Stream stream() const { return stream_; }
  void set_stream(Stream stream) { stream_ = stream; }

  // Copies are ordered with the stream's kernels, and are done with host memory on return.
  virtual void Upload(void* device, const void* host, size_t bytes) = 0;
  virtual void Download(void* host, const void* device, size_t bytes) = 0;

  // Host memory that the device reaches fastest: pinned, for a GPU. Allocating is slow.
  virtual std::pmr::memory_resource* host_memory() = 0;

  // These need the host memory until the next wait, which is Wait or a release. An upload runs
  // beside earlier kernels, so none since the last wait may touch its target.
  virtual void StartUpload(void* device, const void* host, size_t bytes) = 0;
  virtual void StartDownload(void* host, const void* device, size_t bytes) = 0;

  // Within the device.
  virtual void Copy(void* to, const void* from, size_t bytes) = 0;

  // It must not outlive the device.
  virtual std::unique_ptr<CommStream> OpenCommStream() = 0;

  // Waits for the work so far and returns the first failure of any copy or kernel.
  virtual Status Wait() = 0;

 protected:
  virtual StatusOr<std::shared_ptr<void>> AllocateBytes(size_t bytes) = 0;

 private:
  Stream stream_ = nullptr;
};

// What the built-in trainer needs.
struct TrainingDevice {
  std::unique_ptr<Device> device;
  std::unique_ptr<LayerKernels> layers;  // may refer to `device`, so it is destroyed first
};

}  // namespace weir
