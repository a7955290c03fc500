#include "selftest/speeds.h"

#include "common/base/numbers.h"
#include "common/base/time.h"
#include "common/job/load.h"
#include "selftest/generated_data.h"
#include "selftest/probe.h"
#include "worker/client/replica.h"
#include "worker/train/network.h"

namespace weir {
namespace {

constexpr int64_t kInputs = 784;
constexpr size_t kLeastRuns = 3;

// Returns the median time of `work`, not counting the first run. Each run includes a wait for the
// device.
double MedianSeconds(Device& device, double budget, const std::function<void()>& work) {
  std::vector<double> runs;
  for (const double end = Now() + budget; runs.size() <= kLeastRuns || Now() < end;) {
    Stopwatch watch;
    work();
    Must(device.Wait());
    runs.push_back(watch.Lap());
  }
  std::sort(runs.begin() + 1, runs.end());
  return runs[(runs.size() + 1) / 2];
}

// Returns blocks for SGD with momentum over these arrays, with a threshold that nothing reaches.
std::vector<BlockArrays> FusedPassBlocks(std::span<float* const, 5> arrays, int64_t count) {
  std::vector<BlockArrays> blocks;
  for (int64_t at = 0; at < count; at += kMaxBlockSize) {
    blocks.push_back({.size = static_cast<uint32_t>(std::min<int64_t>(kMaxBlockSize, count - at)),
                      .rule = {.select = Select::kFixed, .threshold = 1e9F},
                      .weights = arrays[0] + at,
                      .residual = arrays[1] + at,
                      .gradient = arrays[2] + at,
                      .momentum = arrays[3] + at,
                      .local_weights = arrays[4] + at});
  }
  return blocks;
}

Job WideJob(const SpeedSizes& sizes) {
  return Must(ParseJob(fmt::format(R"(
model:
  layers: [&h {{dense: {{units: {}, activation: relu}}}}, *h, *h, *h, *h, dense: {{units: 10}}]
data: {{train: {{inputs: generated, labels: generated}}}}
training: {{optimizer: {{lr: 0.001, momentum: 0.9}}}}
compression: {{ratio: 1000}}
)",
                                   sizes.units),
                       "wide.yaml", {}));
}

}  // namespace

SpeedSizes UsualSizes(const Device& device) {
  return IsGpu(device) ? SpeedSizes{64 << 20, 1024, 1808, 0.3}
                       : SpeedSizes{16 << 20, 256, 1808, 0.3};
}

Json KernelSpeeds(TrainingDevice& opened, const SpeedSizes& sizes) {
  Device& device = *opened.device;
  DeltaKernels& kernels = device.delta_kernels();
  LayerKernels& layers = *opened.layers;
  const int64_t count = sizes.values;
  std::vector<OnDevice<float>> arrays;
  std::array<float*, 5> a{};
  const std::vector<float> values = RandomFloats(count, 1);
  for (float*& array : a) array = arrays.emplace_back(device, values).get();
  const OnDevice score(device, std::vector<Score>(1));
  const OnDevice total(device, std::vector<double>(1));
  std::vector<BlockArrays> blocks = FusedPassBlocks(a, count);
  std::vector<Delta> deltas(blocks.size());
  std::vector<BlockStats> stats(blocks.size());

  Json rows = Json::array();
  const auto measure = [&](const char* name, double bytes_a_value,
                           const std::function<void()>& work) {
    const double speed =
        1e-9 * bytes_a_value * Real(count) / MedianSeconds(device, sizes.seconds, work);
    const double copy = rows.empty() ? speed : rows[0]["gb_per_second"].get<double>();
    rows.push_back({{"name", name}, {"gb_per_second", speed}, {"of_copy", speed / copy}});
  };
  measure("copy", 8, [&] { device.Copy(a[4], a[0], count * sizeof(float)); });
  measure("fused pass", 28, [&] {
    Must(kernels.Compress(blocks, {.rate = 1e-3F, .momentum_decay = 0.5F}, deltas, stats, nullptr));
  });
  // This selects as many entries as a ratio of 1,000 does.
  for (BlockArrays& block : blocks) block.rule = {Select::kLargest, block.size / 340 + 1};
  measure("fused pass and selection", 28, [&] {
    Must(kernels.Compress(blocks, {.rate = 1e-3F, .momentum_decay = 0.5F}, deltas, stats, nullptr));
  });
  measure("gradient norm", 4, [&] { kernels.AddSquares(a[0], count, total.get(), nullptr); });
  measure("activation", 8, [&] { layers.Activate(Activation::kRelu, count, a[0], a[4]); });
  measure("activation gradient", 12,
          [&] { layers.ActivationGradient(Activation::kRelu, count, a[0], a[4]); });
  measure("dropout", 8, [&] { layers.Dropout({.rate = 0.5F}, count, a[0], a[4]); });
  constexpr int64_t kWidth = 256;
  measure("mse loss", 12, [&] {
    layers.ScoreOutputs(Loss::kMeanSquaredError, count / kWidth, kWidth, a[0], a[2], a[4],
                        score.get());
  });

  // The update is on the host, and has an entry for one weight in a hundred.
  std::vector<Addition> additions;
  for (size_t i = 0; i < blocks.size(); ++i) {
    deltas[i] = {.magnitude = 1e-3F};
    for (uint32_t at = 0; at < blocks[i].size; at += 100) deltas[i].entries.push_back(2 * at);
    additions.push_back({blocks[i].weights, &deltas[i], 1});
  }
  measure("sparse update from the host", 12 / 100.0, [&] { kernels.Apply(additions, nullptr); });
  return rows;
}

// Times a single worker whose pushes are applied directly as updates. That covers all of a step
// except the shard and the network.
Json StepSpeed(TrainingDevice& opened, const SpeedSizes& sizes, Precision precision) {
  Device& device = *opened.device;
  const Job job = WideJob(sizes);
  const JobData data = GenerateData(job, kInputs, sizes.batch);
  Replica replica = Must(Replica::Create(job, data.manifest, device));
  Network network = Must(Network::Create(job.model, kInputs, sizes.batch, 0, opened, precision));
  std::vector<const float*> weights;
  std::vector<float*> gradients;
  double products = 0;  // multiplications per sample; the first layer needs no input gradient
  for (size_t i = 0; i < data.manifest.tensors.size(); ++i) {
    weights.push_back(replica.tensor(i).weights);
    gradients.push_back(replica.tensor(i).gradient);
    if (i % 2 == 0) products += (i == 0 ? 2 : 3) * Real(data.manifest.tensors[i].size());
  }
  Batch batch = data.train.MakeBatch(sizes.batch, device.host_memory());
  data.train.Gather(sizes.batch, std::identity(), batch);

  const double step = MedianSeconds(device, 4 * sizes.seconds, [&] {
    const double* loss = network.Train(batch, 0, weights, gradients,
                                       std::bind_front(&Replica::GradientReady, &replica));
    const DecodedDeltas deltas =
        Must(replica.OptimizeAndCompress(loss, 1, job.training.optimizer.lr));
    if (!deltas) Must(Failed("the timed model's loss is not finite"));
    const Payload push =
        MakePayload(Encode(*deltas, replica.store().blocks_of(0), SparseForm::kSplit, &device));
    Must(replica.Apply(0, {&push, 1}));
    Must(replica.Acknowledge(0, 1));
  });
  const DenseShape shape{sizes.batch, sizes.units, sizes.units, precision};
  const OnDevice x(device, RandomFloats(sizes.batch * sizes.units, 1));
  const OnDevice y(device, RandomFloats(sizes.batch * sizes.units, 1));
  constexpr int kProducts = 8;  // timed together, so that launching and waiting count for little
  const double product = MedianSeconds(device, sizes.seconds, [&] {
    for (int i = 0; i < kProducts; ++i)
      opened.layers->DenseInputGradient(shape, x.get(), weights[2], y.get());
  });
  const double step_speed = 2e-9 * products * Real(sizes.batch) / step;
  const double bare_speed =
      2e-9 * kProducts * Real(sizes.batch * sizes.units * sizes.units) / product;
  return {{"precision", NameOf(precision)},
          {"parameters", data.manifest.parameters()},
          {"batch_size", sizes.batch},
          {"seconds", step},
          {"gflop_per_second", step_speed},
          {"product_gflop_per_second", bare_speed},
          {"of_product", step_speed / bare_speed}};
}

}  // namespace weir
