#include "peer/rank_coordinator.h"

#include <absl/time/clock.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/protocol/ending.h"
#include "common/protocol/negotiation.h"
#include "common/rpc/tls/credentials.h"
#include "common/telemetry/report/status_text.h"

namespace weir {
namespace {

constexpr double kTickSeconds = 0.05;
constexpr double kHistorySeconds = 1;
constexpr double kLogSeconds = 10;
constexpr double kLongStepSeconds = 5;

Status CheckRank(const Hello& hello, const Hello& first) {
  WEIR_TRY(CheckSupport(hello, first, "rank 0"));
  const std::optional<std::string> difference = FirstDifference(hello, first, "rank 0");
  return difference ? Invalid("{}", *difference) : OkStatus();
}

}  // namespace

RankCoordinator::RankCoordinator(const Job& job, ProcessGroup& group)
    : job_(job),
      group_(group),
      ids_(UniqueId(), absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()) - Now()),
      checkpoints_(OpenFolder(OutputFolder::CheckpointsPath(job.output)), job.checkpoint.keep,
                   disk_thread_.executor()),
      transport_(job) {}

StatusOr<std::unique_ptr<RankCoordinator>> RankCoordinator::Open(const Job& job,
                                                                 ProcessGroup& group, bool restart,
                                                                 const Address& metrics) {
  WEIR_TRY(CheckSecurity(job, Role::kServer));
  std::unique_ptr<RankCoordinator> made(new RankCoordinator(job, group));
  WEIR_ASSIGN(OutputFolder output, OutputFolder::Claim(job.output));
  made->output_ = std::make_unique<OutputFolder>(std::move(output));
  WEIR_ASSIGN(OutputState output_state, ReadOutputState(job, restart));
  output_state.checkpoints = &made->checkpoints_;
  made->bootstrap_ =
      std::make_unique<RunBootstrap>(job, std::move(output_state), made->ids_, made->outbox_);
  WEIR_ASSIGN(const ReservedPort port, ReservePort({"127.0.0.1", 0}));
  WEIR_ASSIGN(made->listener_, Listener::Start(job, port.address, made->transport_, *made));
  WEIR_ASSIGN(made->metrics_, MetricsServer::Start(metrics));
  const std::string page = made->metrics_->address().ToString();
  WarnOf(made->output_->WriteEndpoints({port.address}, page));
  LogInfo("the job's metrics are at http://{}/metrics", page);
  made->thread_ = std::thread(&RankCoordinator::Serve, made.get());
  return made;
}

RankCoordinator::~RankCoordinator() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

StatusOr<MessageBatch> RankCoordinator::StartGeneration(const std::vector<MessageBatch>& hellos) {
  for (size_t rank = 0; rank < hellos.size(); ++rank) {
    const auto& hello = std::get<Hello>(hellos[rank].at(0));
    Status fits = CheckRank(hello, std::get<Hello>(hellos[0].at(0)));
    if (fits.ok()) fits = bootstrap_->Vet(hello).status();
    if (rank == 0 && !fits.ok()) return CannotResume(job_, Reason(fits));
    WEIR_TRY(Within(fmt::format("rank {} does not fit the job", rank), fits));
    const std::lock_guard lock(mutex_);
    ranks_.push_back({rank + 1, hello.identity});
  }
  WEIR_TRY(bootstrap_->StartGeneration(0, Now()).status());
  for (const Outbox::Note& note : outbox_.notes) LogWarning("{}", note.text);
  return MessageBatch{bootstrap_->run_info(),
                      Update{.position = bootstrap_->recovery_state().position}};
}

StatusOr<BlockData> RankCoordinator::Read(size_t block, ArrayKind array) const {
  return bootstrap_->Read({block, array, bootstrap_->run_info().generation});
}

void RankCoordinator::Begin() {
  const std::lock_guard lock(mutex_);
  plan_ = std::make_unique<Plan>(job_.training, manifest().samples, group_.size());
  position_ = bootstrap_->recovery_state().position;
  job_stats_ = JobStats(bootstrap_->recovery_state().totals);
  shard_stats_.set_total_steps(plan_->total_steps());
  if (bootstrap_->continues()) saved_position_ = position_;
  if (const std::optional<EarlyStoppingSpec>& stopping = job_.training.early_stopping) {
    const std::optional<KeptModel>& best = bootstrap_->output_state().best;
    const bool own = best && best->run_id == bootstrap_->run_info().run_id;
    early_stopping_.emplace(*stopping, own ? std::optional(best->evaluation) : std::nullopt);
  }
  checkpoint_step_ = plan_->StepAt(position_);
  last_step_ = Now();
  next_checkpoint_ = last_step_ + job_.checkpoint.every_seconds;
  job_stats_.Record(0, {}, {}, last_step_);  // starts its clock
  WarnOf(output_->Begin(bootstrap_->continues()));
  begun_ = true;
  Event(bootstrap_->continues() ? "resume" : "start");
  LogInfo("the job has started");
}

void RankCoordinator::Record(const std::vector<MessageBatch>& batches, std::span<const Push> pushes,
                             int64_t position) {
  const std::lock_guard lock(mutex_);
  last_step_ = Now();
  position_ = position;
  for (size_t rank = 0; rank < batches.size(); ++rank) {
    WorkerRegistry::Worker& worker = ranks_[rank];
    if (const auto* report = Find<Report>(batches[rank]))
      job_stats_.Record(worker.id, std::exchange(worker.report, *report), *report, last_step_);
    if (pushes.empty()) continue;
    job_stats_.Record(pushes[rank], last_step_);
    shard_stats_.Record(pushes[rank], pushes.size());
    if (pushes[rank].skipped) Event("skip", weir::Describe(worker.identity));
  }
}

void RankCoordinator::Serve() {
  while (!stopping_) {
    if (const std::optional<Envelope> call = transport_.Receive(kTickSeconds))
      transport_.Send({call->peer, weir::End{weir::End::Kind::kRefused, "the job has no servers"}});
    const std::lock_guard lock(mutex_);
    if (output_) Observe(Now());
  }
}

void RankCoordinator::Observe(double now) {
  CollectCheckpoint();
  JobStatus status = Describe(std::nullopt);
  if (begun_ && now >= next_line_) {
    next_line_ = now + kHistorySeconds;
    status.staleness = job_stats_.TakeStaleness();
    WarnOf(output_->AppendHistory(HistoryLine("progress", status)));
  }
  if (begun_ && now >= next_log_) {
    next_log_ = now + kLogSeconds;
    LogInfo("{}", ProgressLine(status));
  }
  // The launcher signals the ranks when one is lost, and kills them soon after. A stop that does
  // come about replaces this summary.
  if (begun_ && LeaveRequested() && !std::exchange(signalled_, true))
    WarnOf(
        output_->WriteSummary(Describe(Failed("a rank was lost, or the launcher ended the job"))));
  TrainingMeasures measures = shard_stats_.Measures();
  measures.bytes_pushed = status.bytes_pushed;
  measures.bytes_pulled = status.bytes_pulled;
  measures.seconds = job_stats_.seconds();
  std::vector<Metric> metrics = ToMetrics(measures);
  metrics.push_back({"weir_workers", "Workers in the job.", static_cast<double>(ranks_.size())});
  MetricsServer::Pages pages;
  watch_.Observe(std::move(status), now, metrics, pages);
  metrics_->Publish(std::move(metrics), /*ready=*/true, std::move(pages));
}

bool RankCoordinator::Complete() const {
  return out_of_patience_ || position_ >= plan_->total_samples();
}

// With an outcome, it is the summary.
JobStatus RankCoordinator::Describe(const std::optional<Status>& outcome) const {
  JobStatus status{.name = job_.name, .state = begun_ ? "running" : "waiting"};
  status.mode = NameOf(job_.consistency.mode);
  status.exchange = NameOf(job_.cluster.exchange);
  for (const WorkerRegistry::Worker& worker : ranks_)
    status.workers.push_back(ToWorkerStatus(worker, begun_ ? "training" : "joining"));
  if (!begun_) {
    status.waiting_for = "the ranks to load their data and weights";
    return status;
  }
  status.parameters = manifest().parameters();
  status.train_loss = shard_stats_.Measures().loss;
  status.checkpoint_samples = saved_position_;
  status.failed_checkpoints = failed_checkpoints_;
  DescribeProgress(*plan_, position_, status);
  if (const std::optional<Evaluation> best =
          early_stopping_ ? early_stopping_->kept() : std::nullopt)
    status.best_step = plan_->StepAt(best->position);
  job_stats_.Describe(status, Now());
  if (outcome) {
    DescribeEnd(*outcome, Complete(), out_of_patience_, stop_.value_or(""), status);
  } else if (const int rank = group_.communicator().awaited;
             rank >= 0 && Now() > last_step_ + kLongStepSeconds) {
    status.waiting_for = weir::Describe(ranks_[rank].identity);
  }
  return status;
}

void RankCoordinator::Event(const char* event, const std::string& detail) {
  if (output_) WarnOf(output_->AppendHistory(HistoryLine(event, Describe(std::nullopt), detail)));
}

// Whoever stopped the job may start it again at once, so the folder has to be free.
void RankCoordinator::End(const Status& outcome) {
  const std::lock_guard lock(mutex_);
  if (!output_) return;
  const JobStatus summary = Describe(outcome);
  if (begun_) {
    WarnOf(output_->AppendHistory(HistoryLine("end", summary)));
    WarnOf(output_->WriteSummary(summary));
  }
  output_.reset();
  AnswerStoppers(outcome.ok() ? StatusOr<JobStatus>(summary) : Failed("{}", Reason(outcome)));
}

void RankCoordinator::AnswerStoppers(const StatusOr<JobStatus>& answer) {
  for (const Stopper& stopper : std::exchange(stoppers_, {})) stopper(answer);
}

JobStatus RankCoordinator::GetStatus() {
  const std::lock_guard lock(mutex_);
  return Describe(std::nullopt);
}

StatusOr<Description> RankCoordinator::Describe() {
  return Failed("a job without servers gives its model only from a checkpoint, and has none yet");
}

StatusOr<Queries::Weights> RankCoordinator::GetBlock(uint64_t /*run_id*/, size_t /*block*/) {
  return Describe().status();
}

void RankCoordinator::Stop(const std::string& reason, Stopper answer) {
  const std::lock_guard lock(mutex_);
  if (!output_ || stoppers_.size() == kMaxStoppers)
    return answer(Failed("the job is already being stopped"));
  if (!stop_) stop_ = reason;
  stoppers_.push_back(std::move(answer));
}

}  // namespace weir
