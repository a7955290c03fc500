#include <cstring>

#include "common/params/block_store.h"
#include "common/params/device/cpu_device.h"
#include "selftest/local_cluster.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/lone_script.h"
#include "worker/cpu/cpu_layers.h"

namespace weir {
namespace {

TEST_CASE("a job with one worker on the device and one on the CPU learns, with equal replicas",
          "[device]") {
  const std::string compression = GENERATE("{ratio: 50}", "{type: bf16}");
  const Job job = SmallJob(
      {"model.layers=[dense: {units: 40, activation: relu}, dropout: 0.1, dense: {units: 3}]",
       "cluster.workers=2", "training.batch_size=20", "training.clip_norm=5",
       "compression=" + compression,
       compression == "{type: bf16}" ? "training.precision=bf16" : "seed=0"});
  const LocalResult result = TrainInProcess(job, SmallData(job, 403), [](size_t worker) {
    return worker == 0 ? TryTestDevice() : OpenCpu(1);
  });
  Must(result.outcome);
  CHECK(result.summary.test_accuracy.value() > 0.85);
  CHECK(result.checksum_mismatches == 0);  // a repaired replica would be equal too
  for (const std::vector<float>& replica : result.replicas) CHECK((replica == result.weights));
}

TEST_CASE("rebasing sets the local weights to weights plus residual, and keeps the residual",
          "[device]") {
  const Job job = SmallJob({GENERATE("compression.ratio=50", "compression.type=none"),
                            "training.optimizer.placement=worker"});
  const TrainingDevice opened = Must(TryTestDevice());
  const auto store = Must(
      BlockStore::Create(job, SmallData(job, 10).manifest, BlockStore::kAllShards, *opened.device));
  const std::string weights = store->Read(0, ArrayKind::kWeights);
  Must(store->Write(0, ArrayKind::kResidual, weights));
  Must(store->Rebase());
  CHECK((store->Read(0, ArrayKind::kResidual) == weights));
  std::vector<float> doubled(weights.size() / sizeof(float));
  std::memcpy(doubled.data(), weights.data(), weights.size());
  for (float& value : doubled) value *= 2;
  CHECK(std::memcmp(store->Read(0, ArrayKind::kLocalWeights).data(), doubled.data(),
                    weights.size()) == 0);
}

TEST_CASE("shrinking takes the same amount from the residual and from the local weights",
          "[device]") {
  constexpr uint32_t kSize = 9001;
  const TrainingDevice opened = Must(TryTestDevice());
  const std::vector<float> values = RandomFloats(kSize, 1);
  const OnDevice residual(*opened.device, values);
  const OnDevice local(*opened.device, std::vector<float>(kSize));
  const BlockArrays block{.size = kSize, .residual = residual.get(), .local_weights = local.get()};
  opened.device->delta_kernels().ShrinkResiduals({&block, 1}, 0.75F, opened.device->stream());
  std::vector<float> kept = values;
  std::vector<float> taken = values;
  for (float& value : kept) value *= 0.75F;
  for (float& value : taken) value *= -0.25F;
  CHECK((residual.Read() == kept));
  CHECK((local.Read() == taken));
}

TEST_CASE("from equal gradients, the device pushes the same bytes as the CPU", "[device]") {
  const std::string compression =
      GENERATE("{ratio: 100}", "{ratio: auto}", "{threshold: 0.01}", "{type: bf16}", "{type: none}",
               "{ratio: 125, turns: true}");
  const Job job = SmallJob({"model.layers=[dense: {units: 431}, dense: {units: 3}]",
                            "cluster.servers=1", "compression=" + compression,
                            "training.optimizer={type: adamw, lr: 0.01, placement: worker}"});
  const Manifest manifest = SmallData(job, 10).manifest;
  const auto pushes = [&](Device& device) {
    const auto store = Must(BlockStore::Create(job, manifest, BlockStore::kAllShards, device));
    std::string bytes;
    for (int step = 1; step <= 4; ++step) {
      for (size_t id = 0; id < store->blocks().size(); ++id) {
        const std::vector<float> gradient = RandomFloats(store->blocks()[id].size, 4 * id + step);
        device.Upload(store->arrays(id).gradient, gradient.data(), gradient.size() * sizeof(float));
      }
      if (job.compression.automatic) Must(store->SetRatio(step % 2 == 0 ? 20 : 900));
      store->turns().Advance(step, step);
      DeltaSet deltas;
      Must(store->Compress(MakeOptimizerStep(job.training.optimizer, step, 0.01), deltas));
      bytes += Encode(deltas, store->blocks_of(0));
    }
    return bytes;
  };
  CpuDevice cpu(1);
  CHECK((pushes(*Must(TryTestDevice()).device) == pushes(cpu)));
}

TEST_CASE("a script's moves are thresholded on the device as on the CPU", "[device]") {
  const std::string settings =
      GENERATE("compression.ratio=50", "compression.type=none", "consistency.mode=async",
               "compression={ratio: 125, turns: true}");
  CAPTURE(settings);
  const TrainingDevice opened = Must(TryTestDevice());
  CpuDevice cpu(1);
  const auto seen = RunLoneScript(*opened.device, settings);
  const auto expected = RunLoneScript(cpu, settings);
  for (size_t i = 0; i < seen.size(); ++i) CHECK(Difference(seen[i], expected[i]) < 1e-5);
  CHECK(Difference(seen.front(), seen.back()) > 0.5);
}

}  // namespace
}  // namespace weir
