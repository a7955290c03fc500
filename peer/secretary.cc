#include "peer/secretary.h"

#include <absl/time/clock.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/protocol/ending.h"
#include "common/telemetry/report/status_text.h"
#include "common/rpc/tls/credentials.h"

namespace weir {
namespace {

constexpr double kTickSeconds = 0.05;
constexpr double kHistorySeconds = 1;
constexpr double kLogSeconds = 10;
constexpr double kLongStepSeconds = 5;

Status Vet(const Hello& hello, const Hello& first) {
  if (hello.protocol != kProtocolVersion) return Invalid("it runs another version of Weir");
  const std::optional<std::string> difference =
      FirstDifference(hello.settings, first.settings, "rank 0");
  return difference ? Invalid("{}", *difference) : OkStatus();
}

}  // namespace

Secretary::Secretary(const Job& job, Team& team)
    : job_(job),
      team_(team),
      terms_(UniqueId(), absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()) - Now()),
      shelf_(OpenFolder(OutputFolder::CheckpointsPath(job.output)), job.checkpoint.keep,
             errands_.executor()),
      hub_(job) {}

StatusOr<std::unique_ptr<Secretary>> Secretary::Open(const Job& job, Team& team, bool restart,
                                                     const Address& metrics) {
  WEIR_TRY(CheckSecurity(job, Role::kServer));
  std::unique_ptr<Secretary> made(new Secretary(job, team));
  WEIR_ASSIGN(OutputFolder output, OutputFolder::Claim(job.output));
  made->output_ = std::make_unique<OutputFolder>(std::move(output));
  WEIR_ASSIGN(Past past, ReadPast(job, restart));
  past.shelf = &made->shelf_;
  made->founder_ = std::make_unique<Founder>(job, std::move(past), made->terms_, made->outbox_);
  WEIR_ASSIGN(const ReservedPort port, ReservePort({"127.0.0.1", 0}));
  WEIR_ASSIGN(made->listener_, Listener::Start(job, port.address, made->hub_, *made));
  WEIR_ASSIGN(made->metrics_, MetricsServer::Start(metrics));
  const std::string page = made->metrics_->address().ToString();
  WarnOf(made->output_->WriteEndpoints({port.address}, page));
  LogInfo("the job's metrics are at http://{}/metrics", page);
  made->thread_ = std::thread(&Secretary::Serve, made.get());
  return made;
}

Secretary::~Secretary() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

StatusOr<Parcel> Secretary::Found(const std::vector<Parcel>& hellos) {
  for (size_t rank = 0; rank < hellos.size(); ++rank) {
    const auto& hello = std::get<Hello>(hellos[rank].at(0));
    Status fits = Vet(hello, std::get<Hello>(hellos[0].at(0)));
    if (fits.ok()) fits = founder_->Vet(hello).status();
    if (rank == 0 && !fits.ok()) return CannotResume(job_, Reason(fits));
    WEIR_TRY(Within(fmt::format("rank {} does not fit the job", rank), fits));
    const std::lock_guard lock(mutex_);
    ranks_.push_back({rank + 1, hello.identity});
  }
  WEIR_TRY(founder_->Found(0, Now()).status());
  for (const Outbox::Note& note : outbox_.notes) LogWarning("{}", note.text);
  return Parcel{founder_->charter(), Update{.position = founder_->memory().position}};
}

StatusOr<BlockData> Secretary::Read(size_t block, ArrayKind array) const {
  return founder_->Read({block, array, founder_->charter().era});
}

void Secretary::Begin() {
  const std::lock_guard lock(mutex_);
  plan_ = std::make_unique<Plan>(job_.training, manifest().samples, team_.size());
  position_ = founder_->memory().position;
  ledger_ = Ledger(founder_->memory().totals);
  tally_.set_total_steps(plan_->total_steps());
  if (founder_->continues()) saved_position_ = position_;
  if (const std::optional<EarlyStoppingSpec>& stopping = job_.training.early_stopping) {
    const std::optional<KeptModel>& best = founder_->past().best;
    const bool own = best && best->run_id == founder_->charter().run_id;
    referee_.emplace(*stopping, own ? std::optional(best->evaluation) : std::nullopt);
  }
  checkpoint_step_ = plan_->StepAt(position_);
  last_step_ = Now();
  next_checkpoint_ = last_step_ + job_.checkpoint.every_seconds;
  ledger_.Record(0, {}, {}, last_step_);  // starts its clock
  WarnOf(output_->Begin(founder_->continues()));
  begun_ = true;
  Event(founder_->continues() ? "resume" : "start");
  LogInfo("the job has started");
}

void Secretary::Record(const std::vector<Parcel>& parcels, std::span<const Push> pushes,
                       int64_t position) {
  const std::lock_guard lock(mutex_);
  last_step_ = Now();
  position_ = position;
  for (size_t rank = 0; rank < parcels.size(); ++rank) {
    Crew::Worker& worker = ranks_[rank];
    if (const auto* report = Find<Report>(parcels[rank]))
      ledger_.Record(worker.id, std::exchange(worker.report, *report), *report, last_step_);
    if (pushes.empty()) continue;
    ledger_.Record(pushes[rank], last_step_);
    tally_.Record(pushes[rank], pushes.size());
    if (pushes[rank].skipped) Event("skip", weir::Describe(worker.identity));
  }
}

void Secretary::Serve() {
  while (!stopping_) {
    if (const std::optional<Envelope> call = hub_.Receive(kTickSeconds))
      hub_.Send({call->peer, weir::End{weir::End::Kind::kRefused, "the job has no servers"}});
    const std::lock_guard lock(mutex_);
    if (output_) Observe(Now());
  }
}

void Secretary::Observe(double now) {
  CollectCheckpoint();
  JobStatus status = Describe(std::nullopt);
  if (begun_ && now >= next_line_) {
    next_line_ = now + kHistorySeconds;
    status.staleness = ledger_.TakeStaleness();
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
  TrainingMeasures measures = tally_.Measures();
  measures.bytes_pushed = status.bytes_pushed;
  measures.bytes_pulled = status.bytes_pulled;
  measures.seconds = ledger_.seconds();
  std::vector<Metric> metrics = ToMetrics(measures);
  metrics.push_back({"weir_workers", "Workers in the job.", static_cast<double>(ranks_.size())});
  MetricsServer::Pages pages;
  watch_.Observe(std::move(status), now, metrics, pages);
  metrics_->Publish(std::move(metrics), /*ready=*/true, std::move(pages));
}

bool Secretary::Complete() const { return out_of_patience_ || position_ >= plan_->total_samples(); }

// With an outcome, it is the summary.
JobStatus Secretary::Describe(const std::optional<Status>& outcome) const {
  JobStatus status{.name = job_.name, .state = begun_ ? "running" : "waiting"};
  status.mode = NameOf(job_.consistency.mode);
  status.exchange = NameOf(job_.cluster.exchange);
  for (const Crew::Worker& worker : ranks_)
    status.workers.push_back(ToWorkerStatus(worker, begun_ ? "training" : "joining"));
  if (!begun_) {
    status.waiting_for = "the ranks to load their data and weights";
    return status;
  }
  status.parameters = manifest().parameters();
  status.train_loss = tally_.Measures().loss;
  status.checkpoint_samples = saved_position_;
  status.failed_checkpoints = failed_checkpoints_;
  DescribeProgress(*plan_, position_, status);
  if (const std::optional<Evaluation> best = referee_ ? referee_->kept() : std::nullopt)
    status.best_step = plan_->StepAt(best->position);
  ledger_.Describe(status, Now());
  if (outcome) {
    DescribeEnd(*outcome, Complete(), out_of_patience_, stop_.value_or(""), status);
  } else if (const int rank = team_.fabric().awaited;
             rank >= 0 && Now() > last_step_ + kLongStepSeconds) {
    status.waiting_for = weir::Describe(ranks_[rank].identity);
  }
  return status;
}

void Secretary::Event(const char* event, const std::string& detail) {
  if (output_) WarnOf(output_->AppendHistory(HistoryLine(event, Describe(std::nullopt), detail)));
}

// Whoever stopped the job may start it again at once, so the folder has to be free.
void Secretary::End(const Status& outcome) {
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

void Secretary::AnswerStoppers(const StatusOr<JobStatus>& answer) {
  for (const Stopper& stopper : std::exchange(stoppers_, {})) stopper(answer);
}

JobStatus Secretary::GetStatus() {
  const std::lock_guard lock(mutex_);
  return Describe(std::nullopt);
}

StatusOr<Description> Secretary::Describe() {
  return Failed("a job without servers gives its model only from a checkpoint, and has none yet");
}

StatusOr<Queries::Weights> Secretary::GetBlock(uint64_t /*run_id*/, size_t /*block*/) {
  return Describe().status();
}

void Secretary::Stop(const std::string& reason, Stopper answer) {
  const std::lock_guard lock(mutex_);
  if (!output_ || stoppers_.size() == kMaxStoppers)
    return answer(Failed("the job is already being stopped"));
  if (!stop_) stop_ = reason;
  stoppers_.push_back(std::move(answer));
}

}  // namespace weir
