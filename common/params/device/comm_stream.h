#pragma once

#include "common/params/device/device.h"

namespace weir {

// A second stream of work on a device. A communication thread uses it to sum gradients for an
// all-reduce while the backward pass continues. Operations run in the order of the calls, and only
// Wait waits for them. Every kind of device computes the same bits.
class CommStream {
 public:
  virtual ~CommStream() = default;

  // Returns whether the device's pointers are to GPU memory, so that callers need not ask the
  // driver about a pointer.
  virtual bool on_gpu() const = 0;
  virtual Stream stream() const = 0;

  // The thread that runs the device's kernels calls these two. RecordEvent records an event after
  // the kernels that have been issued so far. `event` must be less than the `count` created.
  virtual void CreateEvents(size_t count) = 0;
  virtual void RecordEvent(size_t event) = 0;

  // The communication thread must call this before any of the methods below.
  virtual void Attach() = 0;
  // Makes later work on this stream wait until the kernels before `event` have finished.
  virtual void WaitForEvent(size_t event) = 0;

  // Computes target += values. The uint16_t arrays hold bfloat16.
  virtual void Add(float* target, const float* values, size_t count) = 0;
  virtual void Add(uint16_t* target, const uint16_t* values, size_t count) = 0;
  // Scale computes values *= factor. Narrow stores factor x from as bfloat16. In both, a factor of
  // 0 gives zeros even for values that are not finite. Widen converts bfloat16 to float32.
  virtual void Scale(float* values, size_t count, float factor) = 0;
  virtual void Narrow(uint16_t* to, const float* from, size_t count, float factor) = 0;
  virtual void Widen(float* to, const uint16_t* from, size_t count) = 0;

  // These start a copy. The host memory must stay valid and untouched until the next Wait.
  virtual void StartUpload(void* device, const void* host, size_t bytes) = 0;
  virtual void StartDownload(void* host, const void* device, size_t bytes) = 0;

  // Waits for all work on this stream, and returns any failure of it.
  virtual Status Wait() = 0;
};

}  // namespace weir
