#include "common/job/agreed_settings.h"

namespace weir {

Settings AgreedSettings(const Job& job) {
  Settings settings;
  const auto add = [&](const std::string& key, const auto& value) {
    settings[key] = fmt::format("{}", value);
  };
  add("seed", job.seed);
  add("model", job.scripted ? "a script's" : "built in");
  for (size_t i = 0; i < job.model.layers.size(); ++i) {
    add(fmt::format("model.layers.{}", i), ToJson(job.model.layers[i]));
  }
  add("model.loss", NameOf(job.model.loss));
  add("data.normalize", NameOf(job.data.normalize));
  // Keys at their defaults are left out, so that peers of a release without them agree.
  if (!job.init_from.empty()) add("model.init_from", "a file");
  if (job.data.missing != Missing::kError) add("data.missing", NameOf(job.data.missing));
  if (job.data.validation_split > 0) add("data.validation_split", job.data.validation_split);
  if (const std::optional<EarlyStoppingSpec>& stopping = job.training.early_stopping) {
    add("training.early_stopping", fmt::format("{{metric: {}, patience: {}, min_delta: {}}}",
                                               stopping->by_accuracy ? "accuracy" : "loss",
                                               stopping->patience, stopping->min_delta));
  }

  const TrainingSpec& training = job.training;
  add("training.epochs", training.epochs);
  add("training.steps", training.steps);
  add("training.batch_size", training.batch_size);
  add("training.eval_every", training.eval_every);
  add("training.clip_norm", training.clip_norm);
  add("training.precision", NameOf(training.precision));

  // Each optimizer and schedule is one value, so that a difference shows with its context.
  const OptimizerSpec& optimizer = training.optimizer;
  add("training.optimizer",
      fmt::format("{{type: {}, lr: {:.12g}, momentum: {}, nesterov: {}, square decay: {}, eps: {}, "
                  "weight_decay: {}, placement: {}}}",
                  NameOf(optimizer.type), optimizer.lr, optimizer.momentum, optimizer.nesterov,
                  optimizer.square_decay, optimizer.eps, optimizer.weight_decay,
                  NameOf(optimizer.placement)));
  const ScheduleSpec& schedule = training.schedule;
  add("training.schedule",
      fmt::format("{{type: {}, warmup_steps: {}, every_steps: {}, every_epochs: {}, gamma: {}}}",
                  NameOf(schedule.type), schedule.warmup_steps, schedule.every_steps,
                  schedule.every_epochs, schedule.gamma));

  add("consistency.mode", NameOf(job.consistency.mode));
  add("consistency.staleness",
      job.consistency.automatic ? "auto" : std::to_string(job.consistency.staleness));
  add("compression.type", NameOf(job.compression.type));
  if (job.compression.type == CompressionType::kThreshold) {
    if (job.compression.automatic) add("compression.max_ratio", job.compression.max_ratio);
    add("compression.ratio",
        job.compression.automatic ? "auto" : fmt::format("{}", job.compression.ratio));
    add("compression.threshold", job.compression.threshold);
    add("compression.adjust_momentum", job.compression.adjust_momentum);
  }
  add("cluster.servers (their number)", job.cluster.shards);
  return settings;
}

std::optional<std::string> FirstDifference(const Settings& peer, const Settings& own,
                                           const char* owner) {
  const auto describe = [&](const std::string& key, const std::string& theirs,
                            const std::string& ours) {
    return fmt::format("{} is {}, but {} has {}", key, theirs, owner, ours);
  };
  // A key that only one side has follows from another's value, so shared keys come first.
  for (const auto& [key, ours] : own) {
    const auto theirs = peer.find(key);
    if (theirs != peer.end() && theirs->second != ours) return describe(key, theirs->second, ours);
  }
  for (const auto& [key, ours] : own) {
    if (!peer.contains(key)) return describe(key, "absent", ours);
  }
  for (const auto& [key, theirs] : peer) {
    if (!own.contains(key)) return describe(key, theirs, "none");
  }
  return std::nullopt;
}

}  // namespace weir
