#include "common/job/load.h"

#include <algorithm>
#include <filesystem>
#include <limits>

#include "common/base/files.h"
#include "common/job/sections.h"

namespace weir {
namespace {

constexpr int64_t kMaxStaleness = 100;  // a worker may have to keep this many pushes in memory
constexpr int kMaxShards = 256;
constexpr int kMaxWorkers = 1024;

void ReadConsistency(const YamlValue& section, Job& job) {
  section.AllowKeys({"mode", "staleness", "max_staleness"});
  ConsistencySpec& spec = job.consistency;
  const bool automatic = section["staleness"].Is("auto");
  // Any word makes ssp the default, so that a misspelt `auto` is refused and not ignored.
  const std::string text = section["staleness"].Text();
  const bool is_word = text.find_first_not_of("0123456789+-._eE") != std::string::npos;
  spec.mode = section["mode"].Choice(is_word ? Mode::kSsp : spec.mode);
  if (spec.mode == Mode::kAsync) {
    const int64_t usual = spec.max_staleness;
    spec.max_staleness =
        section["max_staleness"].Integer(usual, kFirstAsyncWindow - 1, kMaxStaleness);
    if (spec.max_staleness != usual)
      job.features.Use(kAdaptiveWindow, "consistency.max_staleness",
                       {.integer = spec.max_staleness});
    return NoteIgnored(section, {"staleness"}, "mode async", job);
  }
  if (spec.mode != Mode::kSsp) {
    return NoteIgnored(section, {"staleness", "max_staleness"},
                       fmt::format("mode {}", NameOf(spec.mode)), job);
  }
  if (!automatic) {
    if (is_word)
      section["staleness"].Fail(fmt::format("expected auto or a whole number, found '{}'", text));
    spec.staleness = section["staleness"].Integer(3, 0, kMaxStaleness);
    return NoteIgnored(section, {"max_staleness"}, "a fixed staleness", job);
  }
  spec.automatic = true;
  spec.max_staleness = section["max_staleness"].Integer(spec.max_staleness, 1, kMaxStaleness);
  spec.staleness = std::min(kFirstAutoStaleness, spec.max_staleness);
  job.features.Use(kAdaptiveWindow, "consistency.staleness",
                   {.text = fmt::format("auto, up to {}", spec.max_staleness)});
}

void ReadCompression(const YamlValue& section, Job& job) {
  section.AllowKeys({"type", "ratio", "max_ratio", "threshold", "adjust_momentum", "turns"});
  CompressionSpec& spec = job.compression;
  spec.chosen = !section.Keys().empty();
  spec.type = section["type"].Choice(spec.type);
  if (spec.type != CompressionType::kThreshold) {
    return NoteIgnored(section, {"ratio", "max_ratio", "threshold", "adjust_momentum", "turns"},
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
  spec.turns = section["turns"].Flag(false);
  if (job.cluster.exchange != ExchangeType::kAllReduce) return;
  spec = {.type = CompressionType::kNone};
  if (section.present())
    job.notes.emplace_back(
        "allreduce sends every gradient, so compression is none; allgather would threshold");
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
  section.AllowKeys({"exchange", "algorithm", "servers", "workers", "min_workers", "worker_timeout",
                     "step_timeout", "start_timeout", "relay"});
  ClusterSpec spec;
  spec.exchange = section["exchange"].Choice(spec.exchange);
  spec.algorithm = section["algorithm"].Choice(spec.algorithm);
  const YamlValue servers = section["servers"];
  if (servers.is_list()) {
    spec.servers = ReadServers(servers);
    spec.shards = static_cast<int>(spec.servers.size());
  } else if (servers.is_mapping() || servers.Text().find(':') != std::string::npos) {
    servers.Fail("expected a count, or a list such as [\"HOST:PORT\"]");
  } else {
    spec.shards = static_cast<int>(servers.Integer(spec.shards, 1, kMaxShards));
  }
  if (const YamlValue relay = section["relay"]; relay.present()) {
    const StatusOr<Address> address = Address::Parse(relay.Text());
    if (address.ok()) spec.relay = *address;
    if (!address.ok()) relay.Fail(Reason(address.status()));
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

// For a job without servers, refuses the settings that need a server. For every job, notes the keys
// that its exchange ignores.
void FitToExchange(const YamlValue& root, Job& job) {
  const YamlValue cluster = root["cluster"];
  ClusterSpec& spec = job.cluster;
  const std::string exchange = fmt::format("exchange {}", NameOf(spec.exchange));
  const bool reduces = spec.exchange == ExchangeType::kAllReduce;
  if (!reduces) NoteIgnored(cluster, {"algorithm"}, exchange, job);
  if (!spec.serverless()) return;
  NoteIgnored(cluster, {"servers"}, exchange, job);
  spec.servers.clear();
  spec.shards = 1;
  const auto refuse = [&](const YamlValue& value, const char* reason) {
    value.Fail(fmt::format("{} {}; this needs exchange server", exchange, reason));
  };
  if (job.scripted) return refuse(cluster["exchange"], "trains only built-in models");
  if (spec.relay) refuse(cluster["relay"], "has no shards to relay to");
  if (job.consistency.mode != Mode::kSync) refuse(root["consistency"]["mode"], "is always sync");
  if (cluster["min_workers"].present() && spec.min_workers < spec.workers)
    refuse(cluster["min_workers"], "cannot go on without a worker");
  if (job.compression.automatic) refuse(root["compression"]["ratio"], "needs a fixed ratio");
  const YamlValue optimizer = root["training"]["optimizer"];
  if (reduces) {
    NoteIgnored(optimizer, {"placement"}, exchange, job);
    // After an all-reduce the optimizer sees the summed gradient, as it does on a shard.
    job.training.optimizer.placement = Placement::kShard;
  } else if (job.compression.type != CompressionType::kThreshold) {
    root["compression"]["type"].Fail("exchange allgather is for thresholded pushes; use allreduce");
  } else if (job.training.optimizer.placement == Placement::kShard) {
    refuse(optimizer["placement"], "has no shard");
  }
}

// Turns off the two keys that only suit a thresholding optimizer on the workers, if the job has
// none. Otherwise it records them as keys on which all daemons must agree.
void FitToOptimizer(const YamlValue& root, Job& job) {
  OptimizerSpec& optimizer = job.training.optimizer;
  const bool on_shard = optimizer.placement == Placement::kShard;
  if (bool& turns = job.compression.turns; turns && (on_shard || job.compression.threshold > 0)) {
    turns = false;
    NoteIgnored(root["compression"], {"turns"}, on_shard ? "placement shard" : "a fixed threshold",
                job);
  }
  if (optimizer.adjust_rate && (on_shard || !optimizer.keeps_squares())) {
    optimizer.adjust_rate = false;
    NoteIgnored(root["training"]["optimizer"], {"adjust_rate"},
                on_shard ? "an optimizer that sees the mean gradient" : "optimizer type sgd", job);
  }
  if (job.compression.turns) job.features.Use(kTurns, "compression.turns", {.flag = true});
  if (optimizer.adjust_rate)
    job.features.Use(kAdjustRate, "training.optimizer.adjust_rate", {.flag = true});
}

void ReadSecurity(const YamlValue& section, const std::filesystem::path& job_folder, Job& job) {
  section.AllowKeys({"mode", "dir", "server_name", "metrics_tls"});
  SecuritySpec& spec = job.security;
  if (section["mode"].present()) spec.mode = section["mode"].Choice(SecurityMode::kTls);
  spec.metrics_tls = section["metrics_tls"].Flag(false);
  if (spec.metrics_tls && spec.mode == SecurityMode::kNone)
    section["metrics_tls"].Fail("needs the credentials that security mode none does without");
  if (spec.mode == SecurityMode::kNone)
    return NoteIgnored(section, {"dir", "server_name"}, "security mode none", job);
  spec.dir = ReadPath(section["dir"], job_folder);
  spec.server_name = section["server_name"].Text(spec.server_name);
  if (!Address::Parse(spec.server_name + ":1").ok() ||
      spec.server_name.find_first_not_of("0123456789.") == std::string::npos ||
      spec.server_name.starts_with('['))
    section["server_name"].Fail("expected a DNS name");
}

void ReadTableKeys(const YamlValue& section, Job& job) {
  section.AllowKeys({"copies", "precision", "memory"});
  if (!job.scripted)
    return NoteIgnored(section, {"copies", "precision", "memory"}, "a built-in model", job);
  TablesSpec& spec = job.tables;
  spec.copies = static_cast<int>(section["copies"].Integer(spec.copies, 1, 2));
  if (spec.copies == 1) job.features.Use(kTables, "tables.copies", {.integer = 1});
  if (section["copies"].present() && spec.copies > job.cluster.shards)
    section["copies"].Fail("a second copy needs a second shard; raise cluster.servers");
  spec.bf16 = section["precision"].IndexIn(NameList("float32", "bf16")) == 1;
  spec.memory_bytes = section["memory"].Bytes(0);
}

CheckpointSpec ReadCheckpoint(const YamlValue& section, const std::string& output) {
  section.AllowKeys({"every", "keep", "mirror"});
  CheckpointSpec spec;
  const YamlValue every = section["every"];
  if (const std::string text = every.Text();
      !text.empty() && std::isdigit(static_cast<unsigned char>(text.back())) != 0) {
    spec.every_steps = every.Integer(0, 1, kMaxSteps);
  } else {
    spec.every_seconds = every.Seconds(spec.every_seconds);
  }
  spec.keep = static_cast<int>(section["keep"].Integer(spec.keep, 1, 1'000'000));

  const YamlValue mirror = section["mirror"];
  spec.mirror = mirror.Text();
  while (spec.mirror.size() > 1 && spec.mirror.ends_with('/') && !spec.mirror.ends_with("://"))
    spec.mirror.pop_back();
  const auto normal = [](const std::string& folder) {
    std::error_code unused;
    return std::filesystem::absolute(folder + "/", unused).lexically_normal().string();
  };
  const bool is_url = spec.mirror.find(":/") != std::string::npos;
  if (is_url && (!spec.mirrors_to_s3() || spec.mirror.ends_with("://"))) {
    mirror.Fail("expected a folder, or s3://BUCKET/PREFIX");
  } else if (spec.mirror.starts_with('~')) {
    mirror.Fail("Weir does not expand ~; give the whole path");
  } else if (!is_url && mirror.present() && normal(spec.mirror).starts_with(normal(output))) {
    mirror.Fail("is in the job's output; it should be on another machine's disk");
  }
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
  if (!job.cluster.servers.empty() || job.cluster.serverless()) return job;
  return Invalid(
      "{}: cluster.servers: a count only serves `weir run`; list the addresses, as in "
      "--set 'cluster.servers=[\"127.0.0.1:7070\"]', or under mpirun set cluster.exchange",
      path);
}

StatusOr<Job> ParseJob(const std::string& text, const std::string& path,
                       const std::vector<std::string>& overrides) {
  WEIR_ASSIGN(const YamlValue root, YamlValue::Parse(text, path, overrides));
  root.AllowKeys({"model", "data", "training", "consistency", "compression", "cluster",
                  "checkpoint", "security", "tables", "guard", "name", "seed", "output"});
  const std::filesystem::path file(path);
  Job job;
  job.name = root["name"].Text(file.stem());
  job.seed = root["seed"].Integer(0, 0, std::numeric_limits<int64_t>::max());
  job.guard = root["guard"].Flag(job.guard);
  job.scripted = !root["model"].present() && !root["data"].present() && !root["training"].present();
  if (!job.scripted) {
    job.model = ReadModel(root["model"]);
    job.inputs = root["model"]["inputs"].Integer(0, 1, kMaxWidth);
    job.init_from = ReadPath(root["model"]["init_from"], file.parent_path());
  }
  if (job.model.loss == Loss::kCrossEntropy && !job.model.layers.empty() &&
      job.model.layers.back().activation != Activation::kNone) {
    job.notes.emplace_back(
        "cross_entropy applies a softmax, so the last layer usually has no activation");
  }
  if (!job.scripted && (root["data"].present() || job.inputs == 0))
    ReadData(root["data"], file.parent_path(), job);
  job.cluster = ReadCluster(root["cluster"]);
  ReadCompression(root["compression"], job);
  if (job.scripted) {
    job.training.batch_size = 1;
  } else {
    ReadTraining(root["training"], job);
  }
  ReadConsistency(root["consistency"], job);
  FitToExchange(root, job);
  FitToOptimizer(root, job);
  ReadTableKeys(root["tables"], job);
  ReadSecurity(root["security"], file.parent_path(), job);
  std::string folder = job.name;
  std::ranges::replace(folder, '/', '-');
  job.output = root["output"].Text("runs/" + folder);
  job.checkpoint = ReadCheckpoint(root["checkpoint"], job.output);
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
