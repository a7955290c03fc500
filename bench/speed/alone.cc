// Measures the upper limit for a built-in worker's speed. It runs the job's layers and optimizer on
// weights of its own, with no residual, checksum or message.
//
//   alone JOB [key.path=VALUE...]
//
// It trains one worker's share of the job, and prints the samples per second.
#include "bench/support/bench_program.h"
#include "common/job/plan.h"
#include "common/params/blocks/layout.h"
#include "worker/cpu/cpu_layers.h"
#include "worker/data/batch_source.h"
#include "worker/data/job_data.h"
#include "worker/train/network.h"

namespace weir {
namespace {

// Each block's residual points at its weights, so the optimizer's pass changes them directly.
struct Model {
  std::vector<DeviceArray<float>> memory;
  std::vector<const float*> weights;
  std::vector<float*> gradients;
  std::vector<BlockArrays> blocks;
};

StatusOr<Model> MakeModel(const Job& job, const Manifest& manifest, Device& device) {
  Model model;
  const OptimizerSpec& optimizer = job.training.optimizer;
  for (const TensorInfo& tensor : manifest.tensors) {
    WEIR_ASSIGN(model.memory.emplace_back(), device.Allocate<float>(4 * tensor.size()));
    model.weights.push_back(model.memory.back().get());
    model.gradients.push_back(model.memory.back().get() + tensor.size());
  }
  for (const Block& block : CutIntoBlocks(manifest, 1)) {
    const int64_t size = manifest.tensors[block.tensor].size();
    float* weights = model.memory[block.tensor].get() + block.offset;
    DrawFirstWeights(manifest, block, job.seed, {weights, block.size});
    model.blocks.push_back({.size = block.size,
                            .rule = {.select = Select::kFixed, .threshold = HUGE_VALF},
                            .weights = weights,
                            .residual = weights,
                            .gradient = weights + size,
                            .momentum = optimizer.keeps_momentum() ? weights + 2 * size : nullptr,
                            .squares = optimizer.keeps_squares() ? weights + 3 * size : nullptr});
  }
  return model;
}

Status Run(const std::vector<std::string>& words) {
  if (words.empty() || words[0].starts_with("-")) return Invalid("usage: alone JOB [KEY=VALUE...]");
  WEIR_ASSIGN(const Job job, LoadJob(words[0], {words.begin() + 1, words.end()}));
  if (job.scripted) return Invalid("the job needs a built-in model");
  WEIR_ASSIGN(const JobData data, LoadJobData(job));
  const TrainingSpec& training = job.training;
  TrainingDevice cpu = OpenCpu(training.threads);
  WEIR_ASSIGN(const Model model, MakeModel(job, data.manifest, *cpu.device));
  WEIR_ASSIGN(Network network, Network::Create(job.model, data.train.width(), training.batch_size,
                                               job.seed, cpu, training.precision));
  BatchSource batches(data.train, job.seed, training.batch_size, cpu.device->host_memory());
  const Plan plan(training, data.manifest.samples, job.cluster.workers);
  const int64_t rows = std::min(training.batch_size, plan.samples());
  const auto lease = [&](int64_t step) {
    return Lease{.begin = step % (plan.samples() / rows) * rows, .count = rows};
  };
  std::vector<Delta> deltas(model.blocks.size());
  std::vector<BlockStats> stats(model.blocks.size());
  Stopwatch watch;
  for (int64_t step = 0; step < plan.total_steps(); ++step) {
    network.Train(batches.Take(lease(step), lease(step + 1)), step * rows, model.weights,
                  model.gradients, [](auto...) {});
    const OptimizerStep change =
        MakeOptimizerStep(training.optimizer, step + 1, plan.RateAt(plan.PositionOf(step)));
    WEIR_TRY(cpu.device->delta_kernels()
                 .Compress(model.blocks, change, deltas, stats, nullptr)
                 .status());
  }
  fmt::print("{}\n", static_cast<double>(plan.total_steps() * rows) / watch.Lap());
  return OkStatus();
}

}  // namespace
}  // namespace weir

int main(int count, char** words) { return weir::RunBenchProgram(count, words, weir::Run); }
