#pragma once

#include "common/params/device/device.h"

namespace weir {

// A device's second line of work, on which another thread sums gradients while the backward pass
// goes on. Its calls are ordered among themselves, and only Wait waits. Every device stores the
// same bits.
class CommStream {
 public:
  virtual ~CommStream() = default;

  // Whether its pointers are a GPU's. So nobody has to ask the driver about one.
  virtual bool on_gpu() const = 0;
  virtual Stream stream() const = 0;

  // These two are for the device's own thread. RecordEvent notes how far its kernels have been
  // issued.
  virtual void CreateEvents(size_t count) = 0;
  virtual void RecordEvent(size_t event) = 0;

  // Before a thread's other calls.
  virtual void Attach() = 0;
  // Holds later work back until the kernels before that mark are done.
  virtual void Follow(size_t event) = 0;

  // target += values.
  virtual void Add(float* target, const float* values, size_t count) = 0;
  virtual void Add(uint16_t* target, const uint16_t* values, size_t count) = 0;
  // For both, a factor of 0 gives zeros, whatever the values are.
  virtual void Scale(float* values, size_t count, float factor) = 0;
  virtual void Narrow(uint16_t* to, const float* from, size_t count, float factor) = 0;
  virtual void Widen(float* to, const uint16_t* from, size_t count) = 0;

  // They need the host memory until the next wait.
  virtual void StartUpload(void* device, const void* host, size_t bytes) = 0;
  virtual void StartDownload(void* host, const void* device, size_t bytes) = 0;

  virtual Status Wait() = 0;
};

}  // namespace weir
