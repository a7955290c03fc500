// The GPU's CommStream is a separate CUDA stream. Calls are not checked one by one, because CUDA
// keeps each thread's last error until that thread's next Wait reads it.
#include "common/params/device/comm_stream.h"
#include "gpu/cuda_device.h"

namespace weir {
namespace {

int64_t Signed(size_t count) { return static_cast<int64_t>(count); }

class CudaCommStream final : public CommStream {
 public:
  explicit CudaCommStream(const CudaDevice& device) : device_(device) { cudaGetDevice(&index_); }

 private:
  bool on_gpu() const override { return true; }
  Stream stream() const override { return stream_.get(); }

  void CreateEvents(size_t count) override {
    while (events_.size() < count) events_.push_back(MakeEvent(cudaEventDisableTiming));
  }
  void RecordEvent(size_t event) override {
    cudaEventRecord(events_[event].get(), static_cast<cudaStream_t>(device_.stream()));
  }
  void Attach() override { cudaSetDevice(index_); }
  void WaitForEvent(size_t event) override {
    cudaStreamWaitEvent(stream_.get(), events_[event].get(), 0);
  }

  void Add(float* target, const float* values, size_t count) override {
    LaunchAdd(target, values, Signed(count), stream_.get());
  }
  void Add(uint16_t* target, const uint16_t* values, size_t count) override {
    LaunchAdd(target, values, Signed(count), stream_.get());
  }
  void Scale(float* values, size_t count, float factor) override {
    LaunchScale(values, Signed(count), factor, stream_.get());
  }
  void Narrow(uint16_t* to, const float* from, size_t count, float factor) override {
    LaunchNarrow(to, from, Signed(count), factor, stream_.get());
  }
  void Widen(float* to, const uint16_t* from, size_t count) override {
    LaunchWiden(to, from, Signed(count), stream_.get());
  }

  void StartUpload(void* device, const void* host, size_t bytes) override {
    cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream_.get());
  }
  void StartDownload(void* host, const void* device, size_t bytes) override {
    cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream_.get());
  }

  Status Wait() override {
    cudaError_t error = cudaGetLastError();
    if (error == cudaSuccess) error = cudaStreamSynchronize(stream_.get());
    if (error == cudaSuccess) return OkStatus();
    return Failed("{} failed: {}", device_.name(), cudaGetErrorString(error));
  }

  const CudaDevice& device_;
  int index_ = 0;
  CudaStream stream_ = MakeStream();
  std::vector<CudaEvent> events_;
};

}  // namespace

std::unique_ptr<CommStream> CudaDevice::OpenCommStream() {
  return std::make_unique<CudaCommStream>(*this);
}

}  // namespace weir
