#include <cmath>

#include "cli/support.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/job/load.h"
#include "planner/analysis.h"
#include "planner/gpus.h"
#include "planner/model_summary.h"
#include "planner/profile.h"
#include "planner/projection.h"

namespace weir {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string Flops(double flops) {
  constexpr std::array kPrefixes = {"", "k", "M", "G", "T", "P", "E"};
  size_t prefix = 0;
  for (; flops >= 999.5 && prefix + 1 < kPrefixes.size(); ++prefix) flops /= 1000;
  return fmt::format("{:.3g} {}FLOP", flops, kPrefixes[prefix]);
}

std::string Duration(double seconds) {
  constexpr double kDay = 86400;
  if (seconds < 1) return fmt::format("{:.3g} ms", 1e3 * seconds);
  if (seconds > 700 * kDay) return fmt::format("{:.3g} years", seconds / kDay / 365.25);
  return seconds > 3 * kDay ? fmt::format("{:.3g} days", seconds / kDay) : HumanSeconds(seconds);
}

StatusOr<std::optional<DeviceSheet>> ChooseDevice(const AnalyzeArguments& arguments) {
  if (arguments.gpu.empty() && !arguments.tflops && !arguments.gb_per_second &&
      !arguments.memory_gb)
    return std::nullopt;
  DeviceSheet device{"the described device"};
  if (!arguments.gpu.empty()) {
    const StatusOr<DeviceSheet> named = FindGpu(arguments.gpu);
    WEIR_TRY(Within("--device", named.status()));
    device = *named;
  } else if (!arguments.tflops || !arguments.gb_per_second) {
    return Invalid("a described device needs both --tflops and --gb-per-second");
  }
  if (arguments.tflops) device.flops.fill(1e12 * *arguments.tflops);
  if (arguments.gb_per_second) device.bytes_per_second = 1e9 * *arguments.gb_per_second;
  if (arguments.memory_gb) device.memory_bytes = 0x1p30 * *arguments.memory_gb;
  return device;
}

// Builds the report of `weir analyze` as text and as JSON at the same time.
class Analysis {
 public:
  Analysis(const Job& job, const ModelSummary& model_summary, std::optional<DeviceSheet> device)
      : job_(job),
        model_summary_(model_summary),
        device_(std::move(device)),
        batch_(model_summary.workload ? static_cast<double>(model_summary.workload->batch_size)
                                      : 0) {
    json_ = {{"name", job.name}, {"parameters", model_summary.manifest.parameters()}};
    text_ = fmt::format("{}: {} weights", OneLine(job.name), HumanCount(json_["parameters"]));
    if (model_summary.workload) AddLayers(*model_summary.workload);
    text_ += "\n";
    AddResources(EstimateResourceUse(job, model_summary));
  }

  void AddProjection(const Projection& projection, double target);
  std::string Report(bool json) const { return json ? Dump(json_) : text_ + Table(facts_); }

 private:
  void AddLayers(const Workload& workload) {
    text_ += fmt::format(", a step of {} samples\n\n", workload.batch_size);
    Rows rows = {{"LAYER", "WEIGHTS", "FLOPS", "BYTES", "FLOP/B", "MEMORY"}};
    if (device_) rows[0].insert(rows[0].end(), {"TIME", "LIMIT"});
    const auto describe = [&](const LayerLoad& load) {
      const double flops = load.flops.At(batch_);
      const double bytes = load.bytes.At(batch_);
      const double intensity = flops / std::max(bytes, 1.0);
      Json json = {{"name", load.name},           {"parameters", load.parameters},
                   {"flops_per_step", flops},     {"bytes_per_step", bytes},
                   {"flops_per_byte", intensity}, {"memory_bytes", load.memory.At(batch_)}};
      rows.push_back({OneLine(load.name), HumanCount(json["parameters"]), Flops(flops),
                      HumanBytes(bytes), fmt::format("{:.1f}", intensity),
                      HumanBytes(json["memory_bytes"])});
      if (!device_) return json;
      const Roofline roofline = RooflineOf(load, batch_, *device_, workload.precision);
      json.update({{"step_seconds", roofline.seconds()}, {"limit", roofline.limit()}});
      rows.back().insert(rows.back().end(), {Duration(roofline.seconds()), roofline.limit()});
      return json;
    };
    Json layers;
    for (const LayerLoad& layer : workload.layers) layers.push_back(describe(layer));
    Json total = describe(workload.Total());
    total.erase("name");
    total.erase("memory_bytes");
    json_["batch_size"] = workload.batch_size;
    json_.update(total);
    json_["layers"] = layers;
    text_ += Table(rows);
    if (!device_)
      return facts_.push_back({"step time", "give --device NAME, or --tflops and --gb-per-second"});
    const double efficient = EfficientBatch(workload.Total(), *device_, workload.precision);
    json_.update({{"device", device_->name},
                  {"efficient_batch_size", std::llround(std::min(efficient, 1e18))}});
    facts_.push_back(
        {"step time", fmt::format("{} on {} in {}, bound by {}; from peak figures, not measured",
                                  Duration(json_["step_seconds"]), device_->name,
                                  NameOf(workload.precision), json_["limit"].get<std::string>())});
    facts_.push_back({"batch", fmt::format("from {} on, a sample takes within 5% of the least time",
                                           HumanCount(efficient))});
  }

  void AddResources(const ResourceUse& use) {
    const double workers = job_.cluster.workers;
    const double shards = job_.cluster.shards;
    json_.update({{"peak_memory_bytes", use.worker_peak_bytes},
                  {"device_memory_bytes", use.device_bytes},
                  {"data_bytes", model_summary_.data_bytes},
                  {"checkpoint_copy_bytes", use.checkpoint_bytes},
                  {"shard_memory_bytes", use.shard_peak_bytes},
                  {"push_bytes_per_step", use.push_bytes},
                  {"pull_bytes_per_step", use.pull_bytes},
                  {"shard_bytes_per_step", use.shard_traffic_bytes}});
    facts_.push_back(
        {"worker memory",
         fmt::format(
             "{} at its peak{}: {} on the device, {} of data; {} more while it saves its state",
             HumanBytes(use.worker_peak_bytes),
             model_summary_.workload ? "" : ", without activations", HumanBytes(use.device_bytes),
             HumanBytes(model_summary_.data_bytes), HumanBytes(use.checkpoint_bytes))});
    if (device_ && device_->memory_bytes > 0) {
      json_["fits"] = use.device_bytes <= device_->memory_bytes;
      facts_.push_back(
          {"fits", fmt::format("{}: {} has {}", json_["fits"].get<bool>() ? "yes" : "no",
                               device_->name, HumanBytes(device_->memory_bytes))});
    }
    if (job_.cluster.serverless()) return AddPeerTraffic(use.push_bytes);
    facts_.push_back({"shard memory", fmt::format("{} on each of {}, during a checkpoint",
                                                  HumanBytes(use.shard_peak_bytes), shards)});
    facts_.push_back(
        {"traffic a step",
         fmt::format("a worker pushes {} and pulls {} ({}); a shard carries {} for {} worker{}",
                     HumanBytes(use.push_bytes), HumanBytes(use.pull_bytes),
                     CompressionName(job_.compression), HumanBytes(json_["shard_bytes_per_step"]),
                     workers, workers > 1 ? "s" : "")});
  }

  void AddPeerTraffic(double bytes) {
    const ExchangeType exchange = job_.cluster.exchange;
    json_.update({{"shard_memory_bytes", 0}, {"shard_bytes_per_step", 0}});
    facts_.push_back(
        {"traffic a step",
         fmt::format("a worker sends {} and receives as much ({}, {})", HumanBytes(bytes),
                     NameOf(exchange), CompressionName(job_.compression))});
  }

  const Job& job_;
  const ModelSummary& model_summary_;
  std::optional<DeviceSheet> device_;
  double batch_;
  Json json_;
  std::string text_;
  Rows facts_;
};

void Analysis::AddProjection(const Projection& projection, double target) {
  Json& json =
      json_["projection"] = {{"target_error", target}, {"a", projection.a}, {"c", projection.c}};
  const auto add = [&](const std::string& key, const Estimate& estimate,
                       const std::function<std::string(double)>& show) {
    json[key] = estimate.value;
    if (!estimate.interval) return show(estimate.value);
    const auto [low, high] = *estimate.interval;
    json[key + "_interval"] = {low, high};  // an infinite bound is written as null
    return show(estimate.value) +
           (std::isinf(high) ? " (unbounded)" : fmt::format(" ({} to {})", show(low), show(high)));
  };
  const auto plain = [](double value) { return fmt::format("{:.3g}", value); };
  json["data_factor"] = projection.samples.value / projection.largest.samples;
  json["model_factor"] = projection.parameters.value / projection.largest.parameters;
  facts_.push_back({"error", fmt::format("{:.3g} x samples^b, b = {}", projection.a,
                                         add("b", projection.b, plain))});
  facts_.push_back({"weights", fmt::format("{:.3g} x samples^d, d = {}", projection.c,
                                           add("d", projection.d, plain))});
  facts_.push_back(
      {fmt::format("error {:g} needs", target),
       fmt::format("{} samples, {:.3g} times the largest run's",
                   add("samples", projection.samples, plain), json["data_factor"].get<double>())});
  facts_.push_back({"", fmt::format("{} weights, {:.3g} times that run's",
                                    add("parameters", projection.parameters, plain),
                                    json["model_factor"].get<double>())});
  const ProjectedWork work = ProjectWork(job_, model_summary_, projection, device_);
  facts_.push_back({"", fmt::format("{} for {:g} epoch{}", add("flops", work.flops, Flops),
                                    work.epochs, work.epochs > 1 ? "s" : "")});
  if (device_ && work.seconds) {
    facts_.push_back({"", fmt::format("{} on one of {}", add("seconds", *work.seconds, Duration),
                                      device_->name)});
  }
  facts_.push_back(
      {"", projection.b.interval
               ? "90% intervals from the runs' scatter, if the power laws hold that far"
               : "two runs give no uncertainty; add a third"});
}

}  // namespace

Status AnalyzeCommand(const Arguments& arguments) {
  const AnalyzeArguments& options = arguments.analyze;
  if (arguments.job.empty() && !options.model.parameters && options.model.description.empty())
    return Invalid("JOB, --description or --parameters is required (see --help)");
  if (options.runs.empty() == options.target_error.has_value())
    return Invalid("a projection needs both --runs and --target-error");
  WEIR_ASSIGN(const Job job, arguments.job.empty()
                                 ? ParseJob("name: model", "(no job)", arguments.overrides)
                                 : LoadJob(arguments.job, arguments.overrides));
  WEIR_ASSIGN(const std::optional<DeviceSheet> device, ChooseDevice(options));
  WEIR_ASSIGN(const ModelSummary model_summary, LoadModelSummary(job, options.model));
  Analysis analysis(job, model_summary, device);
  if (options.target_error) {
    WEIR_ASSIGN(const std::vector<SizedRun> runs, ReadSizedRuns(options.runs));
    WEIR_ASSIGN(const Projection projection, Project(runs, *options.target_error));
    analysis.AddProjection(projection, *options.target_error);
  }
  return Print(analysis.Report(arguments.json));
}

}  // namespace weir
