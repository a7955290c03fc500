// What only the harness can show about the back end, and the harness's own promises.
#include <cuda_runtime_api.h>
#include <unistd.h>

#include <array>

#include "common/base/files.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

// The kernel refuses to copy from memory that this process cannot read.
bool HostCanRead(const void* address) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const Descriptor reading(ends[0]);
  const Descriptor writing(ends[1]);
  return write(writing.get(), address, 1) == 1;
}

TEST_CASE("device memory starts poisoned, and the host cannot touch it", "[harness]") {
  void* memory = nullptr;
  REQUIRE(cudaMalloc(&memory, sizeof(float)) == cudaSuccess);
  float value = 0;
  REQUIRE(cudaMemcpy(&value, memory, sizeof(value), cudaMemcpyDeviceToHost) == cudaSuccess);
  CHECK(std::isnan(value));
  CHECK(HostCanRead(&value));
  CHECK_FALSE(HostCanRead(memory));
  CHECK(cudaFree(memory) == cudaSuccess);
}

TEST_CASE("delta kernels work on the caller's stream, and on no other", "[harness]") {
  const TrainingDevice opened = Must(TryTestDevice());
  DeltaKernels& kernels = opened.device->delta_kernels();
  const OnDevice residual(*opened.device, std::vector<float>{1, 2});
  Must(opened.device->Wait());
  cudaStream_t stream = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);

  Delta delta{.values = {10, 20}};
  const Addition addition{residual.get(), &delta, 1};
  kernels.Apply({&addition, 1}, stream);
  delta.Clear();  // the caller may reuse it at once
  CHECK(residual.Read() == std::vector<float>{1, 2});
  const BlockArrays block{.size = 2, .residual = residual.get()};
  BlockStats stats;
  kernels.Release({&block, 1}, {}, {&delta, 1}, {&stats, 1}, stream);
  CHECK(delta.values == std::vector<float>{11, 22});
  cudaStreamDestroy(stream);
}

TEST_CASE("running out of GPU memory says how much was asked for, and spoils nothing",
          "[harness]") {
  const TrainingDevice opened = Must(TryTestDevice());
  CHECK(Reason(opened.device->Allocate<float>(2'000'000'000).status()) ==
        "cannot allocate 8 GB of GPU memory: out of memory");
  CHECK(opened.device->Wait().ok());
}

TEST_CASE("a kernel that is given host memory fails the device", "[harness]") {
  const TrainingDevice opened = Must(TryTestDevice());
  float value = 0;
  opened.layers->Activate(Activation::kRelu, 1, &value, &value);
  CHECK_FALSE(opened.device->Wait().ok());
}

}  // namespace
}  // namespace weir
