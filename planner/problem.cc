#include "planner/problem.h"

#include <cmath>

#include "common/base/numbers.h"
#include "common/job/sections.h"
#include "common/params/group_spec.h"

namespace weir {
namespace {

constexpr double kBatchTolerance = 0.05;

// Returns each worker's batch size, or 0 if rounding it would change the global batch too much.
double BatchOf(const Job& job, const Job& base, const Profile& profile, int workers) {
  if (job.scripted) return Real(std::max<int64_t>(profile.batch_size, 1));
  if (job.training.scaling)
    return Real(GrownBatch(base.training.batch_size, job.training.scaling->batch, workers));
  const double whole = Real(job.training.batch_size) * job.cluster.workers;
  const double batch = std::round(whole / workers);
  return std::abs(batch * workers - whole) <= kBatchTolerance * whole ? batch : 0;
}

}  // namespace

StatusOr<std::vector<Work>> DivideWork(const Job& job, const Job& base,
                                       const ModelSummary& model_summary, const Profile& profile,
                                       const std::optional<TrainingLength>& length, int most) {
  const TrainingSpec& training = base.training;
  const double samples =
      Real(job.scripted ? profile.total_samples : model_summary.manifest.samples);
  if (!length && samples == 0 && (job.scripted || training.steps == 0))
    return Invalid("the job's length is not known without {}; give --steps",
                   job.scripted ? "Weir's sampler" : "its data");
  std::vector<Work> work(most + 1);
  for (int workers = 1; workers <= most; ++workers) {
    const double batch = BatchOf(job, base, profile, workers);
    if (batch == 0 || (!job.scripted && samples > 0 && workers > job.cluster.workers &&
                       batch * workers > samples))
      continue;
    const double epoch = std::ceil(samples / (batch * workers));
    const bool weak = training.scaling && training.scaling->mode == ScalingMode::kWeak;
    double steps = training.steps > 0 ? Real(training.steps)
                                      : Real(training.epochs) * (weak ? workers : 1) * epoch;
    if (length)
      steps =
          std::ceil(length->steps * std::max(length->samples_per_step / (batch * workers), 1.0));
    const double every = training.eval_every > 0 ? Real(training.eval_every) : std::max(epoch, 1.0);
    // The final evaluation comes after the last step, so it is not counted.
    work[workers] = {batch, steps, std::ceil(steps / every) - 1};
  }
  return work;
}

StatusOr<Scheme> MakeScheme(Job job, const CompressionSpec& compression, ExchangeType exchange,
                            const ModelSummary& model_summary, const Profile& profile) {
  const int written_bytes = BytesPerWeight(job, StoreRole::kWorker);
  job.cluster.exchange = exchange;
  if (!job.scripted && compression.type != job.compression.type) {
    job.training.optimizer.placement =
        compression.type == CompressionType::kThreshold ? Placement::kWorker : Placement::kShard;
  }
  job.compression = compression;
  WEIR_ASSIGN(const ExchangeCost cost, profile.CostOf(compression));
  Scheme scheme{cost, SizesOf(job, model_summary), exchange};
  if (job.training.optimizer.placement == Placement::kWorker) {
    const auto shards = static_cast<size_t>(std::max(job.cluster.shards, 1));
    scheme.cost.for_pieces = {static_cast<size_t>(model_summary.manifest.parameters()) / shards,
                              CutIntoBlocks(model_summary.manifest, 1).size(),
                              static_cast<size_t>(cost.push_bytes) / shards};
  }
  // An all-reduce encodes nothing, so only the optimizer's pass remains.
  if (exchange == ExchangeType::kAllReduce)
    scheme.cost.encode_seconds = profile.Floor().encode_seconds;
  if (model_summary.workload)
    scheme.sizes.device_bytes.fixed += Real(model_summary.manifest.parameters()) *
                                       (BytesPerWeight(job, StoreRole::kWorker) - written_bytes);
  if (job.scripted) {  // the profile measured the script's whole process
    const double on_device =
        profile.on_gpu() ? 0 : scheme.sizes.device_bytes.At(Real(profile.batch_size));
    scheme.sizes.host_bytes.fixed += std::max(profile.worker_peak_bytes - on_device, 0.0);
  }
  return scheme;
}

}  // namespace weir
