#include "planner/sizes.h"

#include "common/params/blocks/budget.h"
#include "common/params/group_spec.h"
#include "common/protocol/messages.h"

namespace weir {
namespace {

// These are the resident sizes of the daemons with a tiny model.
constexpr double kWorkerProgramBytes = 38e6;
constexpr double kShardProgramBytes = 27e6;
// A message is held as deltas, as a payload and in gRPC's buffers.
constexpr double kMessageCopies = 2;
// A worker holds the current batch, the next one, and the first layer's working copies of its
// input.
constexpr double kBatchCopies = 4;

}  // namespace

StatusOr<ModelSummary> SummaryOfSize(double parameters) {
  if (!(parameters >= 1 && parameters <= 1e15)) return Invalid("expected a number of weights");
  ModelSummary model_summary{
      {.tensors = {{"weights", {static_cast<int64_t>(parameters)}}}, .samples = 1}};
  WEIR_TRY(Validate(model_summary.manifest));
  model_summary.manifest.samples = 0;
  return model_summary;
}

double Sizes::ShardPeak(double shards, double workers, double window) const {
  const double messages =
      workers * window * push_bytes + kMessageCopies * (push_bytes + pull_bytes);
  return kShardProgramBytes + (2 * shard_bytes + messages) / shards;
}

Sizes SizesOf(const Job& job, const ModelSummary& model_summary) {
  const Manifest& manifest = model_summary.manifest;
  const auto parameters = static_cast<double>(manifest.parameters());
  const std::vector<Block> blocks = CutIntoBlocks(manifest, 1);
  const auto payload = [&](Direction direction) {
    return static_cast<double>(
        MaxEncodedBytes(blocks, PlanRules(manifest, blocks, job.compression, direction)));
  };
  Sizes sizes{.pull_bytes = payload(Direction::kUpdate)};
  // With a fixed threshold, only the model's size limits a push. Such a threshold is meant to send
  // about as much as an update, so that is the estimate.
  sizes.push_bytes = job.compression.threshold > 0 ? sizes.pull_bytes : payload(Direction::kPush);
  sizes.device_bytes = model_summary.workload
                           ? model_summary.workload->Total().memory
                           : Affine{parameters * BytesPerWeight(job, StoreRole::kWorker)};
  const bool keeps_log =
      job.compression.type == CompressionType::kThreshold && !job.cluster.serverless();
  const double log_bytes = keeps_log ? parameters : 0;
  sizes.host_bytes = {
      kWorkerProgramBytes + log_bytes + kMessageCopies * (sizes.push_bytes + sizes.pull_bytes),
      kBatchCopies * model_summary.batch_bytes};
  sizes.checkpoint_bytes =
      parameters * static_cast<double>(sizeof(float) * SavedArrays(job, StoreRole::kWorker).size());
  sizes.shard_bytes = parameters * BytesPerWeight(job, StoreRole::kShard);
  // Rank 0 also copies the weights.
  if (job.cluster.serverless()) sizes.checkpoint_bytes += parameters * sizeof(float);
  if (job.cluster.exchange == ExchangeType::kAllReduce)
    sizes.host_bytes.fixed = kWorkerProgramBytes;
  return sizes;
}

}  // namespace weir
