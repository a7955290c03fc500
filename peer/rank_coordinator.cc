#include "peer/rank_coordinator.h"

#include <absl/time/clock.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/protocol/ending.h"
#include "common/protocol/negotiation.h"
#include "common/rpc/tls/credentials.h"
#include "common/telemetry/report/bottleneck.h"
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
      control_(job, outbox_, [this] { return CurrentStatus(); }),
      transport_(job) {}

StatusOr<std::unique_ptr<RankCoordinator>> RankCoordinator::Open(const Job& job,
                                                                 ProcessGroup& group,
                                                                 const StartOptions& start,
                                                                 const Address& metrics) {
  WEIR_TRY(CheckSecurity(job, Role::kServer));
  std::unique_ptr<RankCoordinator> made(new RankCoordinator(job, group));
  WEIR_ASSIGN(OutputFolder output, OutputFolder::Claim(job.output));
  made->output_ = std::make_unique<OutputFolder>(std::move(output));
  WEIR_ASSIGN(made->mirror_, Mirror::Open(job));
  WEIR_ASSIGN(OutputState output_state, PrepareOutput(job, start, *made->mirror_));
  output_state.checkpoints = &made->checkpoints_;
  made->bootstrap_ =
      std::make_unique<RunBootstrap>(job, std::move(output_state), made->ids_, made->outbox_);
  WEIR_ASSIGN(const ReservedPort port, ReservePort({"127.0.0.1", 0}));
  WEIR_ASSIGN(made->listener_, Listener::Start(job, port.address, made->transport_, *made));
  WEIR_ASSIGN(made->metrics_, MetricsServer::Start(metrics, job.security));
  const std::string page = made->metrics_->address().ToString();
  WarnIfFailed(made->output_->WriteEndpoints({port.address}, page));
  LogInfo("the job's metrics are at {}://{}/metrics", job.security.metrics_scheme(), page);
  made->thread_ = std::thread(&RankCoordinator::Serve, made.get());
  return made;
}

RankCoordinator::~RankCoordinator() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

StatusOr<MessageBatch> RankCoordinator::StartGeneration(const std::vector<MessageBatch>& hellos) {
  Features common = job_.features.supported;
  for (size_t rank = 0; rank < hellos.size(); ++rank) {
    const auto& hello = std::get<Hello>(hellos[rank].at(0));
    common = CommonFeatures(common, hello.features.supported);
    Status fits = CheckRank(hello, std::get<Hello>(hellos[0].at(0)));
    if (fits.ok()) fits = bootstrap_->CheckCaller(hello).status();
    if (rank == 0 && !fits.ok()) return CannotResume(job_, Reason(fits));
    WEIR_TRY(Within(fmt::format("rank {} does not fit the job", rank), fits));
    const std::lock_guard lock(mutex_);
    ranks_.push_back({hello.identity});
  }
  // Reading a checkpoint can take long, so the lock is not held. Until Begin, the other thread
  // leaves the outbox alone.
  WEIR_TRY(bootstrap_->StartGeneration(0, Now()).status());
  const std::lock_guard lock(mutex_);
  Flush();
  RunInfo run_info = bootstrap_->run_info();
  run_info.common_features = std::move(common);
  return MessageBatch{std::move(run_info),
                      Update{.position = bootstrap_->recovery_state().position}};
}

StatusOr<BlockData> RankCoordinator::Read(size_t block, ArrayKind array) const {
  return bootstrap_->Read({block, array, bootstrap_->run_info().generation});
}

void RankCoordinator::Begin() {
  const std::lock_guard lock(mutex_);
  plan_ = std::make_unique<Plan>(job_.training, manifest().samples, group_.size());
  position_ = bootstrap_->recovery_state().position;
  step_stats_.set_total_steps(plan_->total_steps());
  last_step_ = Now();
  control_.Begin(*bootstrap_, plan_->StepAt(position_), last_step_);
  control_.stats().Record(0, {}, {}, last_step_);  // starts the job's clock
  WarnIfFailed(output_->Begin(bootstrap_->continues()));
  mirror_->Begin(bootstrap_->run_info().run_id, bootstrap_->output_state().restart);
  control_.Event(bootstrap_->continues() ? "resume" : "start");
  Flush();
  LogInfo("the job has started");
}

void RankCoordinator::Record(const std::vector<MessageBatch>& batches, std::span<const Push> pushes,
                             int64_t position) {
  const std::lock_guard lock(mutex_);
  last_step_ = Now();
  position_ = position;
  for (size_t rank = 0; rank < batches.size(); ++rank) {
    RankState& state = ranks_[rank];
    if (const auto* report = Find<Report>(batches[rank]))
      control_.stats().Record(rank + 1, std::exchange(state.report, *report), *report, last_step_);
    if (pushes.empty()) continue;
    step_stats_.Record(pushes[rank], pushes.size());
    control_.RecordPush(state.identity, pushes[rank], last_step_);
  }
  Flush();
}

void RankCoordinator::Flush() {
  const Outbox taken = std::exchange(outbox_, {});
  for (const Outbox::Note& note : taken.notes)
    LogLine(note.warning ? LogLevel::kWarning : LogLevel::kInfo, note.text);
  if (!output_) return;
  for (const Outbox::Event& event : taken.history) WarnIfFailed(output_->AppendHistory(event.line));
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
  if (const std::optional<Status> copied = mirror_ ? mirror_->Tick(now) : std::nullopt)
    control_.RecordMirror(*copied);
  JobStatus status = CurrentStatus();
  if (control_.begun() && now >= next_progress_) {
    next_progress_ = now + kHistorySeconds;
    control_.RecordProgress();
    Flush();
  }
  if (control_.begun() && now >= next_log_) {
    next_log_ = now + kLogSeconds;
    LogInfo("{}", ProgressLine(status));
  }
  // When a rank is lost, the launcher signals the others and kills them soon after. If there is
  // time for an orderly stop, that replaces this summary.
  if (control_.begun() && LeaveRequested() && !std::exchange(signalled_, true)) {
    WarnIfFailed(output_->WriteSummary(
        control_.Summary(Failed("a rank was lost, or the launcher ended the job"), Complete())));
  }
  TrainingMeasures measures = step_stats_.Measures();
  measures.bytes_pushed = status.bytes_pushed;
  measures.bytes_pulled = status.bytes_pulled;
  measures.seconds = control_.stats().seconds();
  std::vector<Metric> metrics = ToMetrics(measures);
  metrics.push_back({"weir_workers", "Workers in the job.", static_cast<double>(ranks_.size())});
  MetricsServer::Pages pages;
  monitor_.Observe(std::move(status), now, metrics, pages);
  metrics_->Publish(std::move(metrics), /*ready=*/true, std::move(pages));
}

bool RankCoordinator::Complete() const {
  return control_.begun() && (control_.out_of_patience() || position_ >= plan_->total_samples());
}

JobStatus RankCoordinator::CurrentStatus() const {
  JobStatus status = control_.EmptyStatus();
  for (const RankState& rank : ranks_)
    status.workers.push_back(
        ToWorkerStatus(rank.identity, rank.report, control_.begun() ? "training" : "joining"));
  if (!control_.begun()) {
    status.waiting_for = "the ranks to load their data and weights";
    return status;
  }
  status.parameters = manifest().parameters();
  status.train_loss = step_stats_.Measures().loss;
  DescribeProgress(*plan_, position_, status);
  control_.Describe(*plan_, Now(), status);
  DescribeLimit(job_, /*shard_seconds=*/0, status);
  if (const int rank = group_.communicator().awaited;
      rank >= 0 && Now() > last_step_ + kLongStepSeconds)
    status.waiting_for = weir::Describe(ranks_[rank].identity);
  return status;
}

// Whoever stopped the job may start it again at once, so the folder is unlocked before the answer.
void RankCoordinator::End(const Status& outcome) {
  const std::lock_guard lock(mutex_);
  if (!output_) return;
  const JobStatus summary = control_.Summary(outcome, Complete());
  if (control_.begun()) {
    WarnIfFailed(output_->AppendHistory(HistoryLine("end", summary)));
    WarnIfFailed(output_->WriteSummary(summary));
  }
  output_.reset();
  AnswerStops(outcome.ok() ? StatusOr<JobStatus>(summary) : Failed("{}", Reason(outcome)));
}

void RankCoordinator::AnswerStops(const StatusOr<JobStatus>& answer) {
  for (const StopCallback& callback : std::exchange(pending_stops_, {})) callback(answer);
}

JobStatus RankCoordinator::GetStatus() {
  const std::lock_guard lock(mutex_);
  return CurrentStatus();
}

StatusOr<Description> RankCoordinator::Describe() {
  return Failed("a job without servers gives its model only from a checkpoint, and has none yet");
}

StatusOr<Queries::Weights> RankCoordinator::GetBlock(uint64_t /*run_id*/, size_t /*block*/) {
  return Describe().status();
}

void RankCoordinator::Stop(const std::string& reason, StopCallback answer) {
  const std::lock_guard lock(mutex_);
  if (!output_ || pending_stops_.size() == kMaxPendingStops)
    return answer(Failed("the job is already being stopped"));
  control_.RequestStop(reason);
  pending_stops_.push_back(std::move(answer));
}

}  // namespace weir
