#include "planner/plan_inputs.h"

#include <filesystem>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/job/load.h"
#include "common/params/blocks/layout.h"
#include "planner/loss_model.h"
#include "planner/model_summary.h"
#include "planner/profiler.h"

namespace weir {
namespace {

bool ProfileMatches(const Profile& profile, const Job& job, int64_t parameters) {
  return profile.model == ModelKey(job) && (job.scripted || profile.parameters == parameters);
}

StatusOr<Profile> FindProfile(const PlannerOptions& options, const PlanInputs& inputs,
                              int64_t parameters) {
  const Job& job = inputs.job;
  const bool named = !options.profile.empty();
  const std::string path = named ? options.profile : UsualProfilePath(job);
  std::error_code unused;
  if (named || std::filesystem::exists(path, unused)) {
    WEIR_ASSIGN(Profile profile, ReadProfile(path));
    if (ProfileMatches(profile, job, parameters) &&
        (named || job.scripted || profile.CostOf(job.compression).ok()))
      return profile;
    if (named) return Invalid("{} is the profile of another model or optimizer", path);
  }
  if (job.scripted)
    return Invalid("there is no profile at {}; run `weir profile {} -- python train.py` first",
                   path, inputs.job_path);
  LogInfo("{} has no profile of this job, so one is measured on this machine", path);
  return MakeProfile(job, {.job = inputs.job_path, .overrides = inputs.overrides},
                     kDefaultProfileSeconds, path);
}

void NoteRange(const LossModel& model, double loss, PlanInputs& inputs) {
  constexpr double kWidestGoodRange = 2;
  const auto [least, most] = inputs.steps_range.emplace(model.RangeTo(loss));
  const std::string range = fmt::format("{} steps {}", HumanCount(least),
                                        std::isinf(most) ? "to never" : "to " + HumanCount(most));
  inputs.provenance.extrapolated.push_back("the runs allow the loss to be reached in " + range);
  if (most <= kWidestGoodRange * least) return;
  LogWarning(
      "--target-loss: the fit is poor, and allows {}; use a longer run, or --loss train or --steps",
      range);
}

StatusOr<std::optional<TrainingLength>> FindLength(const PlannerOptions& options,
                                                   PlanInputs& inputs) {
  const Job& job = inputs.job;
  const double batch =
      static_cast<double>(job.scripted ? std::max<int64_t>(inputs.problem.profile.batch_size, 1)
                                       : job.training.batch_size);
  const double whole = batch * job.cluster.workers;
  if (options.steps && options.target_loss)
    return Invalid("give either --steps or --target-loss, not both");
  if (options.steps) return TrainingLength{*options.steps, whole};
  if (!options.target_loss) {
    if (!options.histories.empty() || !options.loss.empty())
      return Invalid("{} serves --target-loss, which is missing",
                     options.loss.empty() ? "--history" : "--loss");
    return std::nullopt;
  }
  if (job.scripted)
    return Invalid("--target-loss: a script does not tell Weir its loss; give --steps");
  WEIR_ASSIGN(
      const LossCurves curves,
      ReadLossCurves(options.histories.empty() ? std::vector{job.output} : options.histories,
                     options.loss));
  for (const int64_t parameters : curves.parameters) {
    if (parameters > 0 && parameters != inputs.problem.profile.parameters)
      return Invalid(
          "--target-loss: a run has {} weights, and this job {}; it needs runs of the same model",
          parameters, inputs.problem.profile.parameters);
  }
  WEIR_ASSIGN(const LossModel model, FitLossModel(curves.curves));
  WEIR_ASSIGN(const double steps, model.StepsTo(*options.target_loss));
  Provenance& provenance = inputs.provenance;
  if (job.training.schedule.type != ScheduleType::kConstant)
    LogWarning("--target-loss is for a constant rate, and the job's schedule is {}",
               NameOf(job.training.schedule.type));
  inputs.problem.staleness_cost = model.staleness_cost;
  provenance.measured.push_back(fmt::format("{} loss = {}, from {} points up to step {}",
                                            curves.kind, model.ToString(), model.points,
                                            HumanCount(model.last_step)));
  (model.staleness_measured ? provenance.measured : provenance.assumed)
      .push_back(fmt::format("outside sync, {:.2g} x (sqrt(workers) - 1) more steps",
                             model.staleness_cost));
  provenance.assumed.emplace_back(
      "the runs had this job's optimizer and constant rate; neither the ratio nor a larger batch "
      "changes the steps to the loss");
  if (steps > model.last_step)
    provenance.extrapolated.push_back(
        fmt::format("the loss, to {:.2g} times the steps that were seen", steps / model.last_step));
  NoteRange(model, *options.target_loss, inputs);
  return TrainingLength{steps, curves.samples_per_step};
}

StatusOr<std::vector<ConsistencySpec>> ChooseModes(const Job& job, const PlannerOptions& options) {
  std::vector<ConsistencySpec> modes;
  for (const std::string& name : options.modes) {
    const std::optional<Mode> mode = FromName<Mode>(name);
    if (!mode) return Invalid("--modes: unknown mode '{}'{}", name, ListChoices(Names(Mode{})));
    constexpr int64_t kUsualStaleness = 3;
    modes.push_back(mode == job.consistency.mode
                        ? job.consistency
                        : ConsistencySpec{*mode, mode == Mode::kSsp ? kUsualStaleness : 0});
    if (mode == Mode::kSsp && mode != job.consistency.mode && options.regions > 1)
      modes.back() = {Mode::kSsp, kFirstAutoStaleness, /*automatic=*/true};
  }
  return modes;
}

// Each exchange's schemes are listed from the least compression to the most. The search keeps the
// first of equally good plans, so it chooses more compression only if that is better.
Status AddSchemes(const ModelSummary& model_summary, const PlannerOptions& options,
                  PlanInputs& inputs) {
  const double most_ratio = options.max_ratio;
  const Job& job = inputs.job;
  Problem& problem = inputs.problem;
  WEIR_ASSIGN(inputs.own_scheme, MakeScheme(job, job.compression, job.cluster.exchange,
                                            model_summary, problem.profile));
  std::vector<CompressionSpec> settings = {{.type = CompressionType::kNone}};
  for (const double ratio : {100, 300, 1000, 3000}) {
    if (ratio < most_ratio) settings.push_back({.ratio = ratio});
  }
  if (most_ratio > 1) settings.push_back({.ratio = most_ratio});
  const bool may_be_sync =
      std::ranges::count(problem.modes, Mode::kSync, &ConsistencySpec::mode) > 0;
  for (const std::string& name : options.exchanges) {
    const std::optional<ExchangeType> exchange = FromName<ExchangeType>(name);
    if (!exchange)
      return Invalid("--exchanges: unknown exchange '{}'{}", name,
                     ListChoices(Names(ExchangeType{})));
    if (exchange != ExchangeType::kServer && (job.scripted || !may_be_sync || job.security.tls()))
      continue;
    for (const CompressionSpec& compression : settings) {
      const bool dense = compression.type == CompressionType::kNone;
      if (exchange == (dense ? ExchangeType::kAllGather : ExchangeType::kAllReduce)) continue;
      StatusOr<Scheme> scheme =
          MakeScheme(job, compression, *exchange, model_summary, problem.profile);
      if (scheme.ok()) problem.schemes.push_back(*std::move(scheme));
    }
  }
  if (!problem.schemes.empty()) return OkStatus();
  if (std::ranges::count(options.exchanges, NameOf(job.cluster.exchange)) == 0 ||
      (job.cluster.serverless() && !may_be_sync))
    return Invalid(
        "--exchanges: none of them fits; without servers a job is sync and has a built-in model "
        "and no TLS, "
        "and allgather compresses");
  problem.schemes.push_back(inputs.own_scheme);
  return OkStatus();
}

}  // namespace

StatusOr<PlanInputs> GatherPlanInputs(const std::string& job_path,
                                      const std::vector<std::string>& overrides,
                                      const PlannerOptions& options) {
  PlanInputs inputs{job_path, overrides};
  WEIR_ASSIGN(inputs.job, LoadJob(job_path, overrides));
  const Job& job = inputs.job;
  Problem& problem = inputs.problem;
  WEIR_ASSIGN(problem.modes, ChooseModes(job, options));
  ModelSummary model_summary;
  if (!job.scripted) {
    WEIR_ASSIGN(model_summary, LoadModelSummary(job, {.description = options.description}));
  }
  WEIR_ASSIGN(problem.profile, FindProfile(options, inputs, model_summary.manifest.parameters()));
  const Profile& profile = problem.profile;
  if (job.scripted) {
    WEIR_ASSIGN(model_summary,
                LoadModelSummary(job, {.description = options.description}, profile.parameters));
  }
  inputs.provenance.measured.push_back(
      fmt::format("a step, a push and a publish, on {} of {}", profile.device, profile.host));
  WEIR_ASSIGN(const std::optional<TrainingLength> length, FindLength(options, inputs));

  std::vector<std::string> for_one = overrides;
  for_one.insert(for_one.end(), {"cluster.workers=1", "cluster.min_workers=1"});
  WEIR_ASSIGN(const Job base, LoadJob(job_path, for_one));
  WEIR_ASSIGN(problem.work, DivideWork(job, base, model_summary, profile, length,
                                       std::max(options.max_workers, job.cluster.workers)));
  WEIR_TRY(AddSchemes(model_summary, options, inputs));
  const int64_t blocks = std::ssize(CutIntoBlocks(model_summary.manifest, 1));
  for (const int shards : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64}) {
    if (shards <= blocks) problem.shard_counts.push_back(shards);
  }
  problem.market = {BytesPerSecond(options.link_mbit),
                    1e-3 * options.round_trip_ms,
                    options.zones,
                    options.usd_per_gb,
                    options.interruptions_per_hour,
                    options.start_seconds,
                    !options.no_spot,
                    options.regions,
                    options.region_usd_per_gb,
                    1e-3 * options.region_round_trip_ms};
  problem.workload = model_summary.workload;
  if (job.scripted && problem.workload && profile.batch_size == 0) {
    for (Work& work : problem.work) work.batch *= static_cast<double>(problem.workload->batch_size);
  }
  problem.data_bytes = model_summary.data_bytes;
  problem.evaluation_samples = static_cast<double>(model_summary.manifest.test_samples +
                                                   model_summary.manifest.validation_samples);
  problem.evaluation_rows = model_summary.evaluation_rows;
  problem.worker_timeout_seconds = job.cluster.worker_timeout_seconds;
  if (job.compression.automatic)
    inputs.provenance.assumed.emplace_back("`ratio: auto` stays at 1000 in the job as written");
  if (job.training.early_stopping && !length)
    inputs.provenance.assumed.emplace_back("the job does not stop early");
  return inputs;
}

}  // namespace weir
