#include "cli/support.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/job/extent.h"
#include "common/job/load.h"
#include "common/job/plan.h"
#include "common/params/group_spec.h"
#include "common/rpc/tls/credentials.h"
#include "planner/model_summary.h"
#include "planner/step_model.h"
#include "worker/table/columns.h"
#include "worker/train/trainer.h"

namespace weir {
namespace {

Json DescribeLayers(const ModelSpec& model, int64_t inputs) {
  const std::vector<Extent> extents = Extents(model, inputs);
  Json layers = Json::array();
  for (size_t i = 0; i < model.layers.size(); ++i) {
    const Layer& layer = model.layers[i];
    const TensorInfo weight{.shape = WeightShape(layer, extents[i])};
    layers.push_back({{"type", LayerName(layer)},
                      {"outputs", extents[i + 1].size()},
                      {"channels", extents[i + 1].channels},
                      {"parameters", layer.has_weights() ? weight.elements() + layer.units : 0}});
  }
  return layers;
}

Json DescribeModelSizes(const Job& job, const Manifest& manifest, int64_t inputs) {
  const std::vector<Block> blocks = CutIntoBlocks(manifest, job.cluster.shards);
  std::vector<int64_t> shard_weights(job.cluster.shards);
  for (const Block& block : blocks) shard_weights[block.shard] += block.size;
  const auto step_bytes = [&](Direction direction) {
    const bool gathers = job.cluster.exchange == ExchangeType::kAllGather;
    const auto message = static_cast<double>(MaxEncodedBytes(
        blocks,
        PlanRules(manifest, blocks, job.compression, gathers ? Direction::kPush : direction)));
    const double copies =
        job.cluster.serverless() ? MessagesSent(job.cluster.exchange, job.cluster.workers) : 1;
    return std::llround(copies * message);
  };
  Json report = {
      {"name", job.name},
      {"inputs", inputs},
      {"layers", DescribeLayers(job.model, inputs)},
      {"parameters", manifest.parameters()},
      {"blocks", blocks.size()},
      {"batch_size", job.training.batch_size},
      {"learning_rate", job.training.optimizer.lr},
      {"exchange", NameOf(job.cluster.exchange)},
      {"shards", job.cluster.shards},
      {"workers", job.cluster.workers},
      {"worker_model_bytes", manifest.parameters() * BytesPerWeight(job, StoreRole::kWorker)},
      {"worker_activation_bytes",
       Network::ActivationBytes(job.model, inputs, NetworkCapacity(job, inputs))},
      {"shard_model_bytes",
       std::ranges::max(shard_weights) * BytesPerWeight(job, StoreRole::kShard)},
      {"push_bytes_per_step", step_bytes(Direction::kPush)},
      {"pull_bytes_per_step", step_bytes(Direction::kUpdate)},
      {"dense_bytes_per_step", manifest.parameters() * sizeof(float)},
      {"notes", job.notes}};
  if (job.cluster.serverless()) report["shards"] = report["shard_model_bytes"] = 0;
  if (job.training.epochs > 0) report["epochs"] = job.training.epochs;
  if (const std::optional<ScalingSpec>& scaling = job.training.scaling) {
    report["scaling"] = {{"mode", NameOf(scaling->mode)},
                         {"batch", NameOf(scaling->batch)},
                         {"lr", NameOf(scaling->lr)}};
  }
  return report;
}

StatusOr<Json> DescribeWithData(const Job& job) {
  WEIR_ASSIGN(const JobData data, LoadJobData(job));
  const Manifest& manifest = data.manifest;
  const Plan plan(job.training, manifest.samples, job.cluster.workers);
  Json report = DescribeModelSizes(job, manifest, data.schema.inputs);
  report["train_samples"] = manifest.samples;
  report["validation_samples"] = manifest.validation_samples;
  report["test_samples"] = manifest.test_samples;
  report["classes"] = data.schema.classes;
  report["steps"] = plan.total_steps();
  report["worker_data_bytes"] = DataBytes(job, data);
  report["data_cached"] = data.train.inputs.mapped;
  for (const std::string& note : data.notes) report["notes"].push_back(note);
  if (job.training.schedule.warmup_steps >= plan.total_steps())
    report["notes"].push_back("the warm-up lasts as long as the job");
  return report;
}

StatusOr<Json> DescribeModelAlone(const Job& job) {
  WEIR_ASSIGN(const Manifest manifest, DescribeWithoutData(job));
  Json report = DescribeModelSizes(job, manifest, job.inputs);
  if (!job.data.train.inputs.empty())
    report["notes"].push_back(job.data.train.inputs + " is not there, so no data was checked");
  return report;
}

std::string ScalingText(const Job& job, const ScalingSpec& scaling) {
  const TrainingSpec& training = job.training;
  const int workers = job.cluster.workers;
  const std::string length =
      training.epochs == 0
          ? fmt::format("{} steps", training.steps)
          : fmt::format("{} epochs in all, {:.4g} for each worker", training.epochs,
                        static_cast<double>(training.epochs) / workers);
  return fmt::format("{}: {}; batch {} ({}), {} in all; rate {:g} ({})", NameOf(scaling.mode),
                     length, training.batch_size, NameOf(scaling.batch),
                     training.batch_size * workers, training.optimizer.lr, NameOf(scaling.lr));
}

std::string LayerTable(const Json& report) {
  std::vector<std::vector<std::string>> rows = {{"LAYER", "TYPE", "OUTPUTS", "WEIGHTS"},
                                                {"", "input", HumanCount(report["inputs"]), "0"}};
  for (const Json& layer : report["layers"]) {
    const double channels = layer["channels"];
    rows.push_back({std::to_string(rows.size() - 2), layer["type"],
                    (channels > 1 ? HumanCount(channels) + " x " : "") +
                        HumanCount(layer["outputs"].get<double>() / channels),
                    HumanCount(layer["parameters"])});
  }
  return Table(rows);
}

std::string ToText(const Job& job, const Json& report) {
  const auto count = [&](const char* key) { return HumanCount(report[key].get<double>()); };
  const auto bytes = [&](const char* key) { return HumanBytes(report[key].get<double>()); };
  const bool has_data = report.contains("train_samples");
  std::vector<std::vector<std::string>> rows = {
      {"weights", fmt::format("{} in {} blocks", count("parameters"), count("blocks"))}};
  std::string memory = fmt::format("{} model, {} activations", bytes("worker_model_bytes"),
                                   bytes("worker_activation_bytes"));
  if (has_data) {
    rows.push_back(
        {"samples",
         fmt::format("{} to train, {}{} to test", count("train_samples"),
                     job.data.validates() ? count("validation_samples") + " to validate, " : "",
                     count("test_samples"))});
    if (!report["classes"].empty()) rows.push_back({"classes", OneLine(SomeOf(report["classes"]))});
    rows.push_back(
        {"steps", fmt::format("{} of {} x {} samples, {}, {}", count("steps"), job.cluster.workers,
                              job.training.batch_size, NameOf(job.consistency.mode),
                              NameOf(job.training.precision))});
    memory += fmt::format(", {} data{}", bytes("worker_data_bytes"),
                          report["data_cached"].get<bool>() ? " (mapped from the cache)" : "");
  }
  if (job.training.scaling) rows.push_back({"scaling", ScalingText(job, *job.training.scaling)});
  rows.push_back({"worker memory", memory});
  rows.push_back(job.cluster.serverless()
                     ? std::vector<std::string>{"exchange", report["exchange"]}
                     : std::vector<std::string>{"shard memory", bytes("shard_model_bytes")});
  rows.push_back({"payload a step",
                  fmt::format("at most {} pushed and {} pulled by a worker; dense float32 is {}",
                              bytes("push_bytes_per_step"), bytes("pull_bytes_per_step"),
                              bytes("dense_bytes_per_step"))});
  std::string text =
      fmt::format("{}: the job {}\n\n{}\n{}", OneLine(job.name),
                  has_data ? "and its data are valid" : "is valid, and has no data yet",
                  LayerTable(report), Table(rows));
  for (const Json& note : report["notes"])
    text += "note: " + OneLine(note.get<std::string>()) + "\n";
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
  WEIR_ASSIGN(const Json report, HasData(job) ? DescribeWithData(job) : DescribeModelAlone(job));
  return Print(arguments.json ? Dump(report) : ToText(job, report));
}

}  // namespace weir
