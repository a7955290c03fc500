// Tests the harness itself, and the properties of the CUDA back end that only it can observe.
#include "tests/cuda_host/harness.h"

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <array>

#include "common/base/files.h"
#include "gpu/cuda_layers.h"
#include "gpu/open_gpu.h"
#include "selftest/layer_checks.h"
#include "selftest/local_cluster.h"
#include "selftest/selftest.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/lone_script.h"

namespace weir {
namespace {

// This tests an address without crashing: write() fails for memory that the process cannot read.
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
  const BlockArrays block{.size = 2, .residual = residual.get()};
  Must(kernels.Reserve({&block, 1}));
  Must(opened.device->Wait());
  cudaStream_t stream = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);

  Delta delta{.values = {10, 20}};
  const Addition addition{residual.get(), &delta, 1};
  kernels.Apply({&addition, 1}, stream);
  delta.Clear();  // the caller may reuse it at once
  CHECK(residual.Read() == std::vector<float>{1, 2});
  BlockStats stats;
  Must(kernels.Compress({&block, 1}, {}, {&delta, 1}, {&stats, 1}, stream));
  CHECK(delta.values == std::vector<float>{11, 22});
  cudaStreamDestroy(stream);
}

TEST_CASE("a script's whole exchange stays on its own stream", "[harness]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const auto expected = RunLoneScript(*opened.device, "consistency.mode=ssp");
  cudaStream_t stream = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  opened.device->set_stream(stream);
  CHECK((RunLoneScript(*opened.device, "consistency.mode=ssp") == expected));
  cudaStreamDestroy(stream);
}

TEST_CASE("running out of GPU memory says how much was asked for, and spoils nothing",
          "[harness]") {
  const TrainingDevice opened = Must(TryTestDevice());
  CHECK(Reason(opened.device->Allocate<float>(2'000'000'000).status()) ==
        "out of GPU memory: 8 GB more is needed, and 1.07 GB of 1.07 GB is free");
  CHECK(opened.device->Wait().ok());
}

TEST_CASE("a step waits for the device once, allocates nothing and copies only pinned memory",
          "[harness]") {
  const std::string settings = GENERATE("compression.ratio=100", "compression.type=none",
                                        "compression.threshold=0.01", "consistency.mode=async");
  CAPTURE(settings);
  const Job job = SmallJob(
      {"cluster.workers=1", "training={steps: 36, clip_norm: 1, eval_every: 100}", settings});
  // The counts after each step. The steps that are compared include two checksums from each shard.
  std::map<int64_t, cuda_host::Counts> after;
  const auto observe = [&](const Client& /*client*/, const TrainingMeasures& measures) {
    after.emplace(measures.steps, cuda_host::TheCounts());
    return true;
  };
  Must(TrainInProcess(
           job, SmallData(job, 100), [](size_t /*worker*/) { return TryTestDevice(); }, observe)
           .outcome);
  CHECK(after[36].waits - after[1].waits == 35);
  CHECK(after[36].allocations == after[1].allocations);
  CHECK(after[36].pageable_copies == after[1].pageable_copies);
}

TEST_CASE("a falling ratio allocates nothing", "[harness]") {
  const Job job =
      SmallJob({"compression.ratio=auto", "model.layers=[dense: {units: 900}, dense: {units: 3}]"});
  const TrainingDevice opened = Must(TryTestDevice());
  const auto store = Must(
      BlockStore::Create(job, SmallData(job, 10).manifest, BlockStore::kAllShards, *opened.device));
  const auto before = cuda_host::TheCounts().allocations;
  Must(store->SetRatio(kLeastAutoRatio));
  DeltaSet deltas;
  Must(store->Compress({}, deltas));
  CHECK(cuda_host::TheCounts().allocations == before);
}

TEST_CASE("a worker allocates the device memory that it says it will", "[harness]") {
  const Job job = SmallJob({GENERATE("compression.ratio=100", "compression.type=none"),
                            "model.layers=[dense: {units: 9000}, dense: {units: 3}]"});
  const Manifest manifest = SmallData(job, 10).manifest;
  const TrainingDevice opened = Must(TryTestDevice());
  const auto free_bytes = [] {
    size_t free = 0;
    size_t total = 0;
    cudaMemGetInfo(&free, &total);
    return static_cast<double>(free);
  };
  const auto said = static_cast<double>(BlockStore::WorkerBytes(job, manifest, *opened.device));
  const double before = free_bytes();
  const auto store =
      Must(BlockStore::Create(job, manifest, BlockStore::kAllShards, *opened.device));
  CHECK((before - free_bytes()) / said == Approx(1).margin(0.02));
}

TEST_CASE("lower precisions reach cuBLAS", "[harness]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const double tf32 = ProductError(opened, {32, 40, 48, Precision::kTf32});
  CHECK(tf32 > ProductLimit(Precision::kFloat32));
  CHECK(ProductError(opened, {32, 40, 48, Precision::kBf16}) > 4 * tf32);
}

TEST_CASE("the self-test passes on the CUDA back end", "[harness]") {
  const Json report = Must(SelfTest(TryTestDevice, SpeedSizes{5000, 8, 16, 0}));
  CHECK(Verdict(report).ok());
  CHECK(report["kernels"].size() > 5);
}

TEST_CASE("a kernel that is given host memory fails the device", "[harness]") {
  const TrainingDevice opened = Must(TryTestDevice());
  float value = 0;
  opened.layers->Activate(Activation::kRelu, 1, &value, &value);
  CHECK_FALSE(opened.device->Wait().ok());
}

TEST_CASE("a convolution that does not fit its scratch is done some rows at a time", "[harness]") {
  Gpu gpu = Must(OpenGpu(0));
  std::unique_ptr<LayerKernels> layers = Must(OpenCudaLayers(*gpu.device, false, GENERATE(1, 600)));
  CHECK(ConvError({std::move(gpu.device), std::move(layers)}, {5, 5, 31, 7, 4, 3}) < 2e-5);
}

}  // namespace
}  // namespace weir
