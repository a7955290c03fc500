// The interface to a CPU or a GPU: its memory and its kernels. Code that uses a device through this
// header needs no CUDA type.
#pragma once

#include <memory>
#include <memory_resource>
#include <span>
#include <string>

#include "common/base/status.h"
#include "common/base/thread_pool.h"
#include "common/params/device/delta_kernels.h"
#include "common/params/device/layer_kernels.h"

namespace weir {

class CommStream;

// Owns device memory, which host code reaches only through Upload and Download.
template <typename T>
using DeviceArray = std::shared_ptr<T>;

// The memory, copies and delta kernels of one device. One thread at a time may use a device. A
// device must outlive the arrays that it allocates.
class Device {
 public:
  virtual ~Device() = default;

  // Returns a description for people, such as "cpu (AVX2, 4 threads)".
  virtual std::string name() const = 0;

  // Whether its memory is the host's, so that an upload is a plain copy.
  virtual bool is_host() const = 0;

  virtual DeltaKernels& delta_kernels() = 0;

  // The host threads that work for this device, as in ThreadPool.
  virtual size_t threads() const = 0;
  virtual void ForEach(size_t count, ThreadPool::Task task) = 0;

  // Allocates `count` zeroed elements, aligned to 64 bytes. A failure says how much memory is
  // needed.
  template <typename T>
  StatusOr<DeviceArray<T>> Allocate(size_t count) {
    WEIR_ASSIGN(const std::shared_ptr<void> memory, AllocateBytes(count * sizeof(T)));
    return std::static_pointer_cast<T>(memory);
  }

  // The stream that copies, Wait and a BlockStore's kernels use. Layer kernels always use the
  // default stream.
  Stream stream() const { return stream_; }
  void set_stream(Stream stream) { stream_ = stream; }

  // These copies are ordered with the stream's kernels. They no longer use the host memory when
  // they return.
  virtual void Upload(void* device, const void* host, size_t bytes) = 0;
  virtual void Download(void* host, const void* device, size_t bytes) = 0;

  // Allocates the kind of host memory that the device copies fastest, which is pinned memory for a
  // GPU. Allocating it is slow.
  virtual std::pmr::memory_resource* host_memory() = 0;

  // These start a copy, which uses the host memory until the next Wait or DeltaKernels::Compress
  // returns. An upload may run concurrently with earlier kernels, so no kernel that was issued
  // since the last such wait may use the upload's target.
  virtual void StartUpload(void* device, const void* host, size_t bytes) = 0;
  virtual void StartDownload(void* host, const void* device, size_t bytes) = 0;

  // Copies from device memory to device memory.
  virtual void Copy(void* to, const void* from, size_t bytes) = 0;

  // Opens a second stream for communication. The stream must not outlive the device.
  virtual std::unique_ptr<CommStream> OpenCommStream() = 0;

  // Waits for the work so far and returns the first failure of any copy or kernel.
  virtual Status Wait() = 0;

 protected:
  virtual StatusOr<std::shared_ptr<void>> AllocateBytes(size_t bytes) = 0;

 private:
  Stream stream_ = nullptr;
};

// A device together with the layer kernels that the built-in trainer needs.
struct TrainingDevice {
  std::unique_ptr<Device> device;
  std::unique_ptr<LayerKernels> layers;  // may refer to `device`, so it is destroyed first
};

}  // namespace weir
