// Runs the suite on the CUDA back end in the host harness, with fakes of a CUDA-aware MPI and of
// NCCL. Like the real libraries, the MPI ignores streams and NCCL queues its work on one.
#include "gpu/open_gpu.h"
#include "selftest/probe.h"
#include "tests/cuda_host/harness.h"
#include "tests/peer/fake_nccl.h"
#include "tests/peer/rig.h"

namespace weir {
namespace {

class HostCommunicator final : public Communicator {
 public:
  Communicator& real() { return *real_; }
  void set_direct(bool direct) { direct_ = direct; }

 private:
  RankInfo rank_info() const override { return real_->rank_info(); }
  bool reaches_gpus() const override { return direct_; }

  Status Swap(int to, const Pieces& sent, int from, const Pieces& received) override {
    for (const Pieces* pieces : {&sent, &received}) {
      for (const std::span<char> piece : *pieces) Expect(direct_, piece.data(), piece.size());
    }
    return Reaching([&] { return real_->Swap(to, sent, from, received); });
  }
  Status Sum(float* values, size_t count) override {
    Expect(direct_, values, count * sizeof(float));
    return Reaching([&] { return real_->Sum(values, count); });
  }
  Status Sum(uint16_t* values, size_t count) override {
    Expect(/*on_device=*/false, values, count * sizeof(uint16_t));
    return real_->Sum(values, count);
  }
  StatusOr<std::vector<std::string>> Share(std::string own) override {
    return real_->Share(std::move(own));
  }
  void Close() override { real_->Close(); }

  static void Expect(bool on_device, const void* begin, size_t bytes) {
    Require(on_device ? cuda_host::OnDevice(begin, bytes) : cuda_host::IsPinned(begin, bytes),
            "MPI gets the GPU's memory if it can reach it, and else pinned memory");
  }
  static Status Reaching(const std::function<Status()>& call) {
    cuda_host::OpenDeviceMemory();
    Status status = call();
    cuda_host::CloseDeviceMemory();
    return status;
  }

  std::unique_ptr<Communicator> real_ = Must(Must(LoadCommunicator())());
  bool direct_ = false;
};

}  // namespace

std::unique_ptr<Device> OpenPeerDevice() { return Must(OpenGpu(0)).device; }
StatusOr<std::unique_ptr<Communicator>> OpenPeerCommunicator() {
  return std::make_unique<HostCommunicator>();
}

std::vector<Variant> VariantsToTest() {
  return {{Algorithm::kHalving},       {Algorithm::kHalving, true}, {Algorithm::kLibrary},
          {Algorithm::kLibrary, true}, {Algorithm::kRing},          {Algorithm::kNccl}};
}

void Prepare(const Variant& variant, ProcessGroup& group) {
  auto& communicator = dynamic_cast<HostCommunicator&>(group.communicator());
  communicator.set_direct(variant.direct);
  FakeNcclSum() = [&real = communicator.real()](void* values, size_t count, bool bf16,
                                                void* stream) {
    cuda_host::Enqueue(static_cast<cudaStream_t>(stream), [=, &real] {
      Must(bf16 ? real.Sum(static_cast<uint16_t*>(values), count)
                : real.Sum(static_cast<float*>(values), count));
    });
  };
}

}  // namespace weir
