#include "cli/support.h"
#include "common/base/text.h"
#include "common/device/block_store.h"
#include "common/job/load.h"
#include "common/job/plan.h"
#include "common/report/json.h"
#include "common/rpc/security.h"
#include "worker/train/trainer.h"

namespace weir {
namespace {

Json DescribeLayers(const ModelSpec& model, int64_t width) {
  Json layers = Json::array();
  for (const Layer& layer : model.layers) {
    std::string type(NameOf(layer.activation));
    int64_t parameters = 0;
    if (layer.kind == LayerKind::kDropout) type = fmt::format("dropout {}", layer.rate);
    if (layer.kind == LayerKind::kDense) {
      type = layer.activation == Activation::kNone ? "dense" : fmt::format("dense, {}", type);
      parameters = (width + 1) * layer.units;
      width = layer.units;
    }
    layers.push_back({{"type", type}, {"outputs", width}, {"parameters", parameters}});
  }
  return layers;
}

size_t DataBytes(const Dataset& data) { return data.inputs.bytes() + data.labels->bytes(); }

Json Describe(const Job& job, const JobData& data) {
  const Manifest& manifest = data.manifest;
  const int64_t inputs = data.train.inputs.width;
  const std::vector<Block> blocks = CutIntoBlocks(manifest, job.cluster.shards);
  std::vector<int64_t> shard_weights(job.cluster.shards);
  for (const Block& block : blocks) shard_weights[block.shard] += block.size;
  const auto step_bytes = [&](Direction direction) {
    return MaxEncodedBytes(blocks, PlanRules(manifest, blocks, job.compression, direction));
  };
  const Plan plan(job.training, manifest.samples, job.cluster.workers);
  Json report = {
      {"name", job.name},
      {"inputs", inputs},
      {"layers", DescribeLayers(job.model, inputs)},
      {"parameters", manifest.parameters()},
      {"blocks", blocks.size()},
      {"train_samples", manifest.samples},
      {"test_samples", manifest.test_samples},
      {"steps", plan.total_steps()},
      {"batch_size", job.training.batch_size},
      {"shards", job.cluster.shards},
      {"workers", job.cluster.workers},
      {"worker_model_bytes",
       manifest.parameters() * BlockStore::BytesPerWeight(job, /*worker=*/true)},
      {"worker_activation_bytes",
       Network::ActivationBytes(job.model, inputs, NetworkCapacity(job))},
      {"worker_data_bytes", DataBytes(data.train) + (data.test ? DataBytes(*data.test) : 0)},
      {"shard_model_bytes",
       std::ranges::max(shard_weights) * BlockStore::BytesPerWeight(job, /*worker=*/false)},
      {"push_bytes_per_step", step_bytes(Direction::kPush)},
      {"pull_bytes_per_step", step_bytes(Direction::kUpdate)},
      {"dense_bytes_per_step", manifest.parameters() * sizeof(float)},
      {"notes", job.notes}};
  if (job.training.schedule.warmup_steps >= plan.total_steps()) {
    report["notes"].push_back("the warm-up lasts as long as the job");
  }
  return report;
}

std::string ToText(const Job& job, const Json& report) {
  const auto count = [&](const char* key) { return HumanCount(report[key].get<double>()); };
  const auto bytes = [&](const char* key) { return HumanBytes(report[key].get<double>()); };
  std::vector<std::vector<std::string>> layers = {{"LAYER", "TYPE", "OUTPUTS", "WEIGHTS"},
                                                  {"", "input", count("inputs"), "0"}};
  for (const Json& layer : report["layers"]) {
    layers.push_back({std::to_string(layers.size() - 2), layer["type"],
                      HumanCount(layer["outputs"]), HumanCount(layer["parameters"])});
  }
  std::string text =
      fmt::format("{}: the job and its data are valid\n\n{}\n", OneLine(job.name), Table(layers));
  text += Table({
      {"weights", fmt::format("{} in {} blocks", count("parameters"), count("blocks"))},
      {"samples",
       fmt::format("{} to train, {} to test", count("train_samples"), count("test_samples"))},
      {"steps", fmt::format("{} of {} x {} samples, {}, {}", count("steps"), job.cluster.workers,
                            job.training.batch_size, NameOf(job.consistency.mode),
                            NameOf(job.training.precision))},
      {"worker memory",
       fmt::format("{} model, {} activations, {} data", bytes("worker_model_bytes"),
                   bytes("worker_activation_bytes"), bytes("worker_data_bytes"))},
      {"shard memory", bytes("shard_model_bytes")},
      {"payload a step",
       fmt::format("at most {} pushed and {} pulled by a worker; dense float32 is {}",
                   bytes("push_bytes_per_step"), bytes("pull_bytes_per_step"),
                   bytes("dense_bytes_per_step"))},
  });
  for (const Json& note : report["notes"]) text += "note: " + note.get<std::string>() + "\n";
  return text;
}

std::string DescribeScripted(const Job& job, bool json) {
  if (json) {
    return Dump({{"name", job.name},
                 {"script", true},
                 {"shards", job.cluster.shards},
                 {"workers", job.cluster.workers},
                 {"notes", job.notes}});
  }
  std::string text = fmt::format(
      "{}: the job is valid for a PyTorch script, which brings the model, data and training\n"
      "shards: {}, workers: {}, {}\n",
      OneLine(job.name), job.cluster.shards, job.cluster.workers, NameOf(job.consistency.mode));
  for (const std::string& note : job.notes) text += "note: " + note + "\n";
  return text;
}

}  // namespace

Status CheckCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const Job job, LoadJob(arguments.job, arguments.overrides));
  WEIR_TRY(CheckSecurity(job));
  if (job.scripted) return Print(DescribeScripted(job, arguments.json));
  WEIR_ASSIGN(const JobData data, LoadJobData(job));
  const Json report = Describe(job, data);
  return Print(arguments.json ? Dump(report) : ToText(job, report));
}

}  // namespace weir
