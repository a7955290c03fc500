#include "common/job/load.h"

#include <algorithm>
#include <filesystem>
#include <limits>

#include "common/base/files.h"
#include "common/job/yaml_value.h"

namespace weir {
namespace {

constexpr int64_t kMaxSteps = 1'000'000'000;  // keeps every sample position within 63 bits
constexpr int64_t kMaxEpochs = 1'000'000;
constexpr int64_t kMaxBatch = 1'000'000;
constexpr int64_t kMaxStaleness = 100;  // a worker keeps this many pushes
constexpr int kMaxShards = 256;
constexpr int kMaxWorkers = 1024;

constexpr Range kPositive{1e-30, 1e30, "a number above 0"};
constexpr Range kNotNegative{0, 1e30, "a number of at least 0"};
constexpr Range kFraction{0, 1 - 1e-7, "a number from 0 to below 1"};

// Notes the keys of `section` that are written but have no meaning under `condition`.
void NoteIgnored(const YamlValue& section, std::initializer_list<const char*> keys,
                 const std::string& condition, Job& job) {
  for (const char* key : keys) {
    if (!section[key].present()) continue;
    job.notes.push_back(fmt::format("{} is ignored with {}", section[key].path(), condition));
  }
}

Layer ReadLayer(const YamlValue& item) {
  if (!item.is_mapping()) {
    constexpr auto kWords = NameList("dense", "relu", "sigmoid", "tanh", "dropout");
    const std::string_view word = kWords[item.Required().IndexIn(kWords).value_or(1)];
    const std::optional<Activation> activation = FromName<Activation>(word);
    if (!activation) item.Fail("write it as `dense: {units: N}` or `dropout: RATE`");
    return {.kind = LayerKind::kActivation, .activation = activation.value_or(Activation::kNone)};
  }
  const std::vector<std::string> keys = item.Keys();
  if (keys.size() != 1) {
    item.Fail("a layer is one key with its settings under it, such as `dense: {units: 10}`");
    return {};
  }
  item.AllowKeys({"dense", "dropout", "relu", "sigmoid", "tanh"});
  const YamlValue body = item[keys[0]];
  if (keys[0] == "dense") {
    body.AllowKeys({"units", "activation"});
    return {.kind = LayerKind::kDense,
            .units = body["units"].Required().Integer(1, 1, kMaxWidth),
            .activation = body["activation"].Choice(Activation::kNone)};
  }
  if (keys[0] == "dropout") {
    if (body.is_mapping()) body.AllowKeys({"rate"});
    const YamlValue rate = body.is_mapping() ? body["rate"] : body;
    return {.kind = LayerKind::kDropout, .rate = rate.Required().Number(0, kFraction)};
  }
  if (body.present() && (!body.is_mapping() || !body.Keys().empty()))
    body.Fail("takes no settings");
  return {.kind = LayerKind::kActivation,
          .activation = FromName<Activation>(keys[0]).value_or(Activation::kNone)};
}

ModelSpec ReadModel(const YamlValue& section) {
  section.Required().AllowKeys({"layers", "loss"});
  ModelSpec model;
  for (const YamlValue& item : section["layers"].Required().Items()) {
    model.layers.push_back(ReadLayer(item));
  }
  model.loss = section["loss"].Choice(Loss::kCrossEntropy);
  if (model.outputs() == 0) section["layers"].Fail("needs at least one dense layer");
  if (model.outputs() == 1 && model.loss == Loss::kCrossEntropy) {
    section["loss"].Fail("cross_entropy needs a unit for each class, but the last layer has one");
  }
  return model;
}

DataFiles ReadDataFiles(const YamlValue& section, const std::filesystem::path& job_folder) {
  section.AllowKeys({"inputs", "labels"});
  const auto path = [&](const YamlValue& value) -> std::string {
    const std::filesystem::path written = value.Required().Text();
    return value.overridden() ? written : job_folder / written;
  };
  return {path(section["inputs"]), path(section["labels"])};
}

DataSpec ReadData(const YamlValue& section, const std::filesystem::path& job_folder) {
  section.Required().AllowKeys({"train", "test", "normalize"});
  DataSpec data;
  data.train = ReadDataFiles(section["train"].Required(), job_folder);
  if (section["test"].present()) data.test = ReadDataFiles(section["test"], job_folder);
  data.normalize = section["normalize"].Choice(data.normalize);
  return data;
}

// The defaults are PyTorch's. Needs job.compression.
void ReadOptimizer(const YamlValue& section, Job& job) {
  section.AllowKeys(
      {"type", "lr", "momentum", "nesterov", "betas", "alpha", "eps", "weight_decay", "placement"});
  OptimizerSpec& spec = job.training.optimizer;
  spec.type = section["type"].Choice(spec.type);
  const std::string condition = fmt::format("optimizer type {}", NameOf(spec.type));
  switch (spec.type) {
    case OptimizerType::kSgd:
      spec.momentum = section["momentum"].Number(0, kFraction);
      spec.nesterov = section["nesterov"].Flag(false);
      if (spec.nesterov && spec.momentum == 0) section["nesterov"].Fail("needs a momentum above 0");
      NoteIgnored(section, {"betas", "alpha", "eps"}, condition, job);
      break;
    case OptimizerType::kAdaGrad:
      spec.lr = 1e-2;
      spec.eps = section["eps"].Number(1e-10, kPositive);
      NoteIgnored(section, {"momentum", "nesterov", "betas", "alpha"}, condition, job);
      break;
    case OptimizerType::kRmsProp:
      spec.lr = 1e-2;
      spec.momentum = section["momentum"].Number(0, kFraction);
      spec.square_decay = section["alpha"].Number(0.99, kFraction);
      spec.eps = section["eps"].Number(1e-8, kPositive);
      NoteIgnored(section, {"nesterov", "betas"}, condition, job);
      break;
    case OptimizerType::kAdam:
    case OptimizerType::kAdamW: {
      const std::vector<YamlValue> betas = section["betas"].Items();
      const bool given = betas.size() == 2;
      if (!given && section["betas"].present()) section["betas"].Fail("expected [BETA1, BETA2]");
      spec.momentum = given ? betas[0].Required().Number(0, kFraction) : 0.9;
      spec.square_decay = given ? betas[1].Required().Number(0, kFraction) : 0.999;
      spec.eps = section["eps"].Number(1e-8, kPositive);
      NoteIgnored(section, {"momentum", "nesterov", "alpha"}, condition, job);
    }
  }
  spec.lr = section["lr"].Number(spec.lr, kPositive);
  spec.weight_decay =
      section["weight_decay"].Number(spec.type == OptimizerType::kAdamW ? 1e-2 : 0, kNotNegative);
  spec.placement = section["placement"].Choice(
      job.compression.type == CompressionType::kThreshold ? Placement::kWorker : Placement::kShard);
}

void CapMomentum(Job& job) {
  OptimizerSpec& spec = job.training.optimizer;
  if (!job.compression.caps_momentum() || spec.momentum <= kMomentumCap) return;
  std::string change = fmt::format("beta1 {} becomes {}", spec.momentum, kMomentumCap);
  if (!spec.is_adam()) {  // Adam's momentum is an average, so its step size stays as it is
    const double lr = spec.lr * (1 - kMomentumCap) / (1 - spec.momentum);
    change = fmt::format("momentum {} becomes {} and lr {:g} becomes {:g}", spec.momentum,
                         kMomentumCap, spec.lr, lr);
    spec.lr = lr;
  }
  spec.momentum = kMomentumCap;
  job.notes.push_back("thresholding adds momentum of its own, so " + change +
                      " (compression.adjust_momentum: false turns this off)");
}

void ReadSchedule(const YamlValue& section, Job& job) {
  section.AllowKeys({"type", "warmup_steps", "every_steps", "every_epochs", "gamma"});
  ScheduleSpec& spec = job.training.schedule;
  spec.type = section["type"].Choice(spec.type);
  spec.warmup_steps = section["warmup_steps"].Integer(0, 0, kMaxSteps);
  if (spec.type != ScheduleType::kStep) {
    return NoteIgnored(section, {"every_steps", "every_epochs", "gamma"},
                       fmt::format("schedule type {}", NameOf(spec.type)), job);
  }
  spec.every_steps = section["every_steps"].Integer(0, 1, kMaxSteps);
  spec.every_epochs = section["every_epochs"].Integer(0, 1, kMaxEpochs);
  spec.gamma = section["gamma"].Number(spec.gamma, {1e-30, 1, "a number above 0, at most 1"});
  if ((spec.every_steps == 0) == (spec.every_epochs == 0)) {
    section.Fail("a step schedule needs one of every_steps and every_epochs");
  }
}

void ReadTraining(const YamlValue& section, Job& job) {
  section.AllowKeys({"epochs", "steps", "batch_size", "threads", "eval_every", "clip_norm",
                     "precision", "optimizer", "schedule"});
  TrainingSpec& spec = job.training;
  const YamlValue epochs = section["epochs"];
  const YamlValue steps = section["steps"];
  if (epochs.present() && steps.present() && epochs.overridden() == steps.overridden()) {
    steps.Fail("give either epochs or steps, not both");
  }
  const bool by_steps = steps.present() && !(epochs.present() && epochs.overridden());
  spec.steps = by_steps ? steps.Integer(0, 1, kMaxSteps) : 0;
  spec.epochs = by_steps ? 0 : epochs.Integer(spec.epochs, 1, kMaxEpochs);
  spec.batch_size = section["batch_size"].Integer(spec.batch_size, 1, kMaxBatch);
  spec.threads = static_cast<int>(section["threads"].Integer(0, 1, 1024));
  spec.eval_every = section["eval_every"].Integer(0, 1, kMaxSteps);
  spec.clip_norm = section["clip_norm"].Number(0, kPositive);
  spec.precision = section["precision"].Choice(spec.precision);
  ReadOptimizer(section["optimizer"], job);
  CapMomentum(job);
  ReadSchedule(section["schedule"], job);
}

void ReadConsistency(const YamlValue& section, Job& job) {
  section.AllowKeys({"mode", "staleness"});
  ConsistencySpec& spec = job.consistency;
  spec.mode = section["mode"].Choice(spec.mode);
  if (spec.mode != Mode::kSsp) {
    return NoteIgnored(section, {"staleness"}, fmt::format("mode {}", NameOf(spec.mode)), job);
  }
  spec.staleness = section["staleness"].Integer(3, 0, kMaxStaleness);
}

void ReadCompression(const YamlValue& section, Job& job) {
  section.AllowKeys({"type", "ratio", "max_ratio", "threshold", "adjust_momentum"});
  CompressionSpec& spec = job.compression;
  spec.type = section["type"].Choice(spec.type);
  if (spec.type != CompressionType::kThreshold) {
    return NoteIgnored(section, {"ratio", "max_ratio", "threshold", "adjust_momentum"},
                       fmt::format("compression type {}", NameOf(spec.type)), job);
  }
  spec.automatic = section["ratio"].Is("auto");
  if (spec.automatic) {
    spec.max_ratio =
        section["max_ratio"].Number(spec.max_ratio, {100, 1e6, "a number from 100 to 1000000"});
    spec.ratio = std::min(kFirstAutoRatio, spec.max_ratio);
  } else {
    spec.ratio =
        section["ratio"].Number(spec.ratio, {1, 1e6, "auto or a number from 1 to 1000000"});
    NoteIgnored(section, {"max_ratio"}, "a fixed ratio", job);
  }
  spec.threshold = section["threshold"].Number(0, kPositive);
  spec.adjust_momentum = section["adjust_momentum"].Flag(true);
}

std::vector<Address> ReadServers(const YamlValue& list) {
  std::vector<Address> servers;
  for (const YamlValue& item : list.Items()) {
    const StatusOr<Address> address = Address::Parse(item.Required().Text());
    if (!address.ok()) {
      item.Fail(Reason(address.status()));
    } else if (std::ranges::find(servers, *address) != servers.end()) {
      item.Fail(address->ToString() + " is listed twice");
    } else {
      servers.push_back(*address);
    }
  }
  if (servers.empty() || servers.size() > kMaxShards) {
    list.Fail(fmt::format("expected from 1 to {} addresses", kMaxShards));
  }
  return servers;
}

ClusterSpec ReadCluster(const YamlValue& section) {
  section.AllowKeys(
      {"servers", "workers", "min_workers", "worker_timeout", "step_timeout", "start_timeout"});
  ClusterSpec spec;
  const YamlValue servers = section["servers"];
  if (servers.is_list()) {
    spec.servers = ReadServers(servers);
    spec.shards = static_cast<int>(spec.servers.size());
  } else if (servers.is_mapping() || servers.Text().find(':') != std::string::npos) {
    servers.Fail("expected a count, or a list such as [\"HOST:PORT\"]");
  } else {
    spec.shards = static_cast<int>(servers.Integer(spec.shards, 1, kMaxShards));
  }
  spec.workers = static_cast<int>(section["workers"].Integer(spec.workers, 1, kMaxWorkers));
  spec.min_workers =
      static_cast<int>(section["min_workers"].Integer(spec.min_workers, 1, kMaxWorkers));
  if (spec.min_workers > spec.workers)
    section["min_workers"].Fail(fmt::format("is more than cluster.workers, {}", spec.workers));
  spec.worker_timeout_seconds = section["worker_timeout"].Seconds(spec.worker_timeout_seconds);
  spec.step_timeout_seconds = section["step_timeout"].Seconds(spec.step_timeout_seconds);
  const YamlValue start = section["start_timeout"];
  spec.start_timeout_seconds = start.Text() == "never" ? std::numeric_limits<double>::infinity()
                                                       : start.Seconds(spec.start_timeout_seconds);
  return spec;
}

CheckpointSpec ReadCheckpoint(const YamlValue& section) {
  section.AllowKeys({"every", "keep"});
  CheckpointSpec spec;
  const YamlValue every = section["every"];
  if (const std::string text = every.Text();
      !text.empty() && std::isdigit(static_cast<unsigned char>(text.back())) != 0) {
    spec.every_steps = every.Integer(0, 1, kMaxSteps);
  } else {
    spec.every_seconds = every.Seconds(spec.every_seconds);
  }
  spec.keep = static_cast<int>(section["keep"].Integer(spec.keep, 1, 1'000'000));
  return spec;
}

}  // namespace

StatusOr<Job> LoadJob(const std::string& path, const std::vector<std::string>& overrides) {
  WEIR_ASSIGN(const std::string text, ReadFile(path, kMaxJobBytes));
  return ParseJob(text, path, overrides);
}

StatusOr<Job> LoadDaemonJob(const std::string& path, const std::string& snapshot,
                            const std::vector<std::string>& overrides) {
  WEIR_ASSIGN(const std::string text, ReadFile(snapshot.empty() ? path : snapshot, kMaxJobBytes));
  WEIR_ASSIGN(Job job, ParseJob(text, path, overrides));
  if (!job.cluster.servers.empty()) return job;
  return Invalid(
      "{}: cluster.servers: a count only serves `weir run`; list the addresses, as in "
      "--set 'cluster.servers=[\"127.0.0.1:7070\"]'",
      path);
}

StatusOr<Job> ParseJob(const std::string& text, const std::string& path,
                       const std::vector<std::string>& overrides) {
  WEIR_ASSIGN(const YamlValue root, YamlValue::Parse(text, path, overrides));
  root.AllowKeys({"model", "data", "training", "consistency", "compression", "cluster",
                  "checkpoint", "security", "name", "seed", "output"});
  const std::filesystem::path file(path);
  Job job;
  job.name = root["name"].Text(file.stem());
  job.seed = root["seed"].Integer(0, 0, std::numeric_limits<int64_t>::max());
  job.scripted = !root["model"].present() && !root["data"].present() && !root["training"].present();
  if (!job.scripted) job.model = ReadModel(root["model"]);
  if (job.model.loss == Loss::kCrossEntropy && !job.model.layers.empty() &&
      job.model.layers.back().activation != Activation::kNone) {
    job.notes.emplace_back(
        "cross_entropy applies a softmax, so the last layer usually has no activation");
  }
  if (!job.scripted) job.data = ReadData(root["data"], file.parent_path());
  ReadCompression(root["compression"], job);
  if (job.scripted) {
    job.training.batch_size = 1;
  } else {
    ReadTraining(root["training"], job);
  }
  ReadConsistency(root["consistency"], job);
  job.cluster = ReadCluster(root["cluster"]);
  job.checkpoint = ReadCheckpoint(root["checkpoint"]);
  root["security"].AllowKeys({"mode"});
  if (const YamlValue mode = root["security"]["mode"]; mode.present()) {
    job.security = mode.Choice(SecurityMode::kTls);
  }
  std::string folder = job.name;
  std::ranges::replace(folder, '/', '-');
  job.output = root["output"].Text("runs/" + folder);
  WEIR_TRY(root.status());
  return job;
}

StatusOr<ModelSpec> ParseModel(const std::string& text, const std::string& origin) {
  WEIR_ASSIGN(const YamlValue root, YamlValue::Parse(text, origin, {}));
  ModelSpec model = ReadModel(root);
  WEIR_TRY(root.status());
  return model;
}

}  // namespace weir
