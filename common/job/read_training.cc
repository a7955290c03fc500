// Reads the `training` section of a job file.
#include <cmath>

#include "common/job/sections.h"

namespace weir {
namespace {

constexpr int64_t kMaxEpochs = 1'000'000;
constexpr int64_t kMaxBatch = 1'000'000;
constexpr Range kNotNegative{0, 1e30, "a number of at least 0"};

// The defaults are PyTorch's. job.compression must have been read already.
void ReadOptimizer(const YamlValue& section, Job& job) {
  section.AllowKeys({"type", "lr", "momentum", "nesterov", "betas", "alpha", "eps", "weight_decay",
                     "placement", "adjust_rate"});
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
  spec.adjust_rate = section["adjust_rate"].Flag(false);
  spec.placement = section["placement"].Choice(
      job.compression.type == CompressionType::kThreshold ? Placement::kWorker : Placement::kShard);
}

// Lowers the momentum to kMomentumCap if the compression calls for it. Except with Adam, it also
// changes the learning rate so that the effective step size, lr / (1 - momentum), stays the same.
void CapMomentum(Job& job) {
  OptimizerSpec& spec = job.training.optimizer;
  if (!job.compression.caps_momentum() || spec.momentum <= kMomentumCap) return;
  std::string change = fmt::format("beta1 {} becomes {}", spec.momentum, kMomentumCap);
  // Adam's momentum is an average, so its step size does not depend on beta1.
  if (!spec.is_adam()) {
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

// Scales the epochs, batch size and learning rate, which the job file gives for one worker, to
// cluster.workers.
void ApplyScaling(const YamlValue& section, Job& job) {
  if (!section.present()) return;
  TrainingSpec& spec = job.training;
  ScalingSpec scaling;
  if (section.is_mapping()) {
    section.AllowKeys({"mode", "batch", "lr"});
    scaling = {section["mode"].Choice(scaling.mode), section["batch"].Choice(scaling.batch),
               section["lr"].Choice(scaling.lr)};
    if (scaling.lr == Growth::kCbrt) section["lr"].Fail("expected fixed, linear or sqrt");
  } else {
    scaling.mode = section.Choice(scaling.mode);
  }
  spec.scaling = scaling;
  const int workers = job.cluster.workers;
  if (scaling.mode == ScalingMode::kWeak) {
    if (spec.steps > 0) job.notes.emplace_back("weak scaling leaves training.steps as it is");
    spec.epochs *= workers;
    spec.schedule.every_epochs *= workers;
  }
  spec.batch_size = GrownBatch(spec.batch_size, scaling.batch, workers);
  if (scaling.lr != Growth::kFixed)
    spec.optimizer.lr *= scaling.lr == Growth::kLinear ? workers : std::sqrt(workers);
  if (spec.epochs > kMaxEpochs || spec.schedule.every_epochs > kMaxEpochs ||
      spec.batch_size > kMaxBatch) {
    section.Fail(fmt::format("with {} workers it takes the epochs or the batch past {}", workers,
                             kMaxBatch));
  }
}

void ReadEarlyStopping(const YamlValue& section, Job& job) {
  if (!section.present()) return;
  section.AllowKeys({"metric", "patience", "min_delta"});
  constexpr auto kMetrics = NameList("loss", "accuracy", "validation_loss", "validation_accuracy");
  EarlyStoppingSpec spec;
  spec.by_accuracy = section["metric"].IndexIn(kMetrics).value_or(0) % 2 == 1;
  spec.patience = section["patience"].Integer(spec.patience, 1, kMaxEpochs);
  spec.min_delta = section["min_delta"].Number(0, kNotNegative);
  if (spec.by_accuracy && job.model.loss != Loss::kCrossEntropy)
    section["metric"].Fail("only cross_entropy has an accuracy");
  if (!job.data.validates()) section.Fail("needs data.validation or data.validation_split");
  job.training.early_stopping = spec;
}

}  // namespace

// This avoids libm's cube root, whose last bit may differ between machines.
int64_t GrownBatch(int64_t batch, Growth growth, int64_t workers) {
  if (growth == Growth::kFixed) return batch;
  if (growth == Growth::kLinear) return batch * workers;
  const auto power = [&](double x) { return growth == Growth::kSqrt ? x * x : x * x * x; };
  const double wanted = power(static_cast<double>(batch)) * static_cast<double>(workers);
  while (batch <= kMaxBatch && power(static_cast<double>(batch) + 0.5) <= wanted) ++batch;
  return batch;
}

void ReadTraining(const YamlValue& section, Job& job) {
  section.AllowKeys({"epochs", "steps", "batch_size", "threads", "eval_every", "clip_norm",
                     "precision", "optimizer", "schedule", "scaling", "early_stopping"});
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
  ReadSchedule(section["schedule"], job);
  ApplyScaling(section["scaling"], job);
  CapMomentum(job);
  ReadEarlyStopping(section["early_stopping"], job);
}

}  // namespace weir
