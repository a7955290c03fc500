#include "bench/capacity/recording.h"

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/params/blocks/pieces.h"
#include "worker/client/replica.h"
#include "worker/cpu/cpu_layers.h"
#include "worker/data/batch_source.h"
#include "worker/data/job_data.h"
#include "worker/train/network.h"

namespace weir {
namespace {

// This is a prime, so that every worker cycles through all the recorded pushes.
constexpr int64_t kRecordedSteps = 67;

// Encodes steps as the PushWriter of a worker with one thread does.
class Recorder {
 public:
  Recorder(const Job& job, const Manifest& manifest)
      : job_(job), blocks_(CutIntoBlocks(manifest, job.cluster.shards)), recording_{manifest} {
    for (int shard = 0; shard < job.cluster.shards; ++shard) {
      std::vector<uint32_t>& sizes = sizes_.emplace_back();
      for (const size_t id : ids_.emplace_back(BlocksOfShard(blocks_, shard)))
        sizes.push_back(blocks_[id].size);
    }
    const PushSize push{
        static_cast<size_t>(manifest.parameters()), blocks_.size(),
        MaxEncodedBytes(blocks_, PlanRules(manifest, blocks_, job.compression, Direction::kPush))};
    if (AllowsPieces(job))
      ends_ = CutEvenly(blocks_, PartsPerPush(push, job.cluster.shards, job.cluster.workers, 1));
  }

  BlockRange blocks_of(int shard) const { return {ids_[shard], sizes_[shard]}; }

  const std::vector<RecordedPush>& Add(const DeltaSet& deltas) {
    std::vector<RecordedPush>& step = recording_.pushes.emplace_back();
    for (int shard = 0; shard < job_.cluster.shards; ++shard) {
      const BlockRange blocks = blocks_of(shard);
      RecordedPush push{MakePayload(Encode(deltas, blocks, SparseForm::kInterleaved))};
      size_t sent = 0;
      for (const size_t ready : ends_) {
        const size_t end = blocks.EndOfPiece(ready);
        if (end == sent) continue;
        push.parts.emplace_back(sent, MakePayload(Encode(deltas, blocks.First(end).After(sent))));
        sent = end;
      }
      push.parts.emplace_back(sent, MakePayload(Encode(deltas, blocks.After(sent))));
      step.push_back(std::move(push));
    }
    return step;
  }

  Recording Take() { return std::move(recording_); }

 private:
  const Job& job_;
  std::vector<Block> blocks_;
  std::vector<std::vector<size_t>> ids_;      // by shard
  std::vector<std::vector<uint32_t>> sizes_;  // by shard
  std::vector<size_t> ends_;
  Recording recording_;
};

}  // namespace

StatusOr<Recording> RecordTraining(const Job& job) {
  WEIR_ASSIGN(JobData data, LoadJobData(job));
  data.manifest.test_samples = 0;  // generated workers cannot evaluate
  TrainingDevice cpu = OpenCpu(0);
  const int64_t rows = std::min(job.training.batch_size, data.manifest.samples);
  WEIR_ASSIGN(Replica replica, Replica::Create(job, data.manifest, *cpu.device));
  WEIR_ASSIGN(Network network, Network::Create(job.model, data.train.width(), rows, job.seed, cpu));
  BatchSource batches(data.train, job.seed, rows, cpu.device->host_memory());
  std::vector<const float*> weights;
  std::vector<float*> gradients;
  for (size_t i = 0; i < data.manifest.tensors.size(); ++i) {
    weights.push_back(replica.tensor(i).weights);
    gradients.push_back(replica.tensor(i).gradient);
  }
  Recorder recorder(job, data.manifest);
  const int64_t steps = job.compression.type == CompressionType::kThreshold ? kRecordedSteps : 1;
  for (int64_t step = 0; step < steps; ++step) {
    const Lease lease{.begin = step * data.manifest.samples, .count = rows};
    const double* loss = network.Train(batches.Take(lease, std::nullopt), lease.begin, weights,
                                       gradients, [](auto...) {});
    WEIR_ASSIGN(const DecodedDeltas deltas,
                replica.OptimizeAndCompress(loss, 1, job.training.optimizer.lr));
    if (!deltas) return Failed("the loss is not finite");
    const std::vector<RecordedPush>& pushes = recorder.Add(*deltas);
    for (int shard = 0; shard < job.cluster.shards; ++shard) {
      WEIR_TRY(replica.Apply(shard, {&pushes[shard].interleaved, 1}));
      WEIR_TRY(replica.Acknowledge(shard, 1));
    }
  }
  return recorder.Take();
}

StatusOr<Recording> ReadRecording(const Job& job, const std::string& folder) {
  WEIR_ASSIGN(const std::string text, ReadFile(folder + "/index.json", size_t{1} << 20));
  const Json index = Json::parse(text);
  Manifest manifest{.samples = int64_t{1} << 20};
  for (const Json& shape : index.at("shapes")) {
    manifest.tensors.push_back(
        {std::to_string(manifest.tensors.size()), shape.get<std::vector<int64_t>>()});
  }
  Recorder recorder(job, manifest);
  DeltaSet deltas;
  for (int step = 0; step < index.at("steps"); ++step) {
    for (int shard = 0; shard < job.cluster.shards; ++shard) {
      WEIR_ASSIGN(const std::string payload,
                  ReadFile(fmt::format("{}/{}-{}", folder, step, shard), size_t{1} << 30));
      WEIR_TRY(Decode(payload, recorder.blocks_of(shard), deltas));
    }
    recorder.Add(deltas);
  }
  return recorder.Take();
}

}  // namespace weir
