#include "planner/analysis.h"

#include <algorithm>

#include "planner/step_model.h"

namespace weir {
namespace {

double BatchSizeOf(const ModelSummary& model_summary) {
  return model_summary.workload ? static_cast<double>(model_summary.workload->batch_size) : 0;
}

}  // namespace

ResourceUse EstimateResourceUse(const Job& job, const ModelSummary& model_summary) {
  const Sizes sizes = SizesOf(job, model_summary);
  const double batch = BatchSizeOf(model_summary);
  const double workers = job.cluster.workers;
  const double shards = job.cluster.shards;
  ResourceUse use;
  use.device_bytes = sizes.device_bytes.At(std::max(batch, model_summary.evaluation_rows));
  use.worker_peak_bytes = use.device_bytes + sizes.host_bytes.At(batch) + model_summary.data_bytes;
  use.checkpoint_bytes = sizes.checkpoint_bytes;
  if (job.cluster.serverless()) {
    use.push_bytes = use.pull_bytes =
        MessagesSent(job.cluster.exchange, workers) * sizes.push_bytes;
    return use;
  }
  use.push_bytes = sizes.push_bytes;
  use.pull_bytes = sizes.pull_bytes;
  use.shard_peak_bytes =
      sizes.ShardPeak(shards, workers, static_cast<double>(job.consistency.window()));
  use.shard_traffic_bytes = workers * (sizes.push_bytes + sizes.pull_bytes) / shards;
  return use;
}

ProjectedWork ProjectWork(const Job& job, const ModelSummary& model_summary,
                          const Projection& projection, const std::optional<DeviceSheet>& device) {
  const double epochs = static_cast<double>(std::max<int64_t>(job.training.epochs, 1));
  const auto work = [&](double per_sample_and_weight) {
    const auto [samples, parameters] = std::pair(projection.samples, projection.parameters);
    const double factor = epochs * per_sample_and_weight;
    Estimate product{factor * samples.value * parameters.value};
    if (samples.interval && parameters.interval)
      product.interval = {factor * samples.interval->first * parameters.interval->first,
                          factor * samples.interval->second * parameters.interval->second};
    return product;
  };
  const std::optional<Workload>& workload = model_summary.workload;
  const double batch = BatchSizeOf(model_summary);
  const double size = batch * static_cast<double>(model_summary.manifest.parameters());
  // If the layers are unknown, assume dense ones, which take 6 FLOPs for each sample and weight.
  const double flops = workload ? workload->Total().flops.At(batch) / size : 6;
  ProjectedWork projected{epochs, work(flops)};
  if (device) {
    projected.seconds = work(
        workload
            ? RooflineOf(workload->Total(), batch, *device, workload->precision).seconds() / size
            : flops / (kAchievedFlopsShare * device->flops[0]));
  }
  return projected;
}

}  // namespace weir
