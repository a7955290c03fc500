#include "deploy/local/supervisor.h"

#include <csignal>

#include "common/base/process.h"
#include "common/base/text.h"
#include "common/protocol/ending.h"
#include "common/telemetry/report/output_folder.h"
#include "common/telemetry/report/status_text.h"
#include "server/service/resume.h"

namespace weir {
namespace {

constexpr int kMostRestarts = 10;  // for each daemon
constexpr double kPollSeconds = 0.05;
constexpr double kStatusSeconds = 0.5;
// When the job ends, the daemons get this long to exit by themselves, and this long again after
// SIGTERM.
constexpr double kGraceSeconds = 2;
constexpr double kFrozenSeconds = 30;

// Returns the minimum time value if the file does not exist.
std::filesystem::file_time_type WriteTime(const std::string& path) {
  std::error_code unused;
  return std::filesystem::last_write_time(path, unused);
}

bool EndedWithoutFailure(const JobStatus& summary) {
  return summary.state != "failed" && JobHasEnded(summary);
}

}  // namespace

StatusOr<JobStatus> Supervisor::Run() {
  for (const std::string& path :
       {OutputFolder::SummaryPath(job_.output), OutputFolder::HistoryPath(job_.output)})
    old_write_times_[path] = WriteTime(path);
  WEIR_ASSIGN(coordinator_, Control::Open(job_, job_.cluster.servers[0]));
  for (size_t id = 0; id < daemons_.size(); ++id) WEIR_TRY(Start(id));
  while (!outcome_) {
    Poll();
    if (LeaveRequested()) Stop(ToldToLeave());
    if (stop_.valid() && stop_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
      if (const Status stopped = stop_.get(); !stopped.ok() && !outcome_) OnStopFailure(stopped);
    }
    KillFrozenShards();
    if (outcome_ || !display_.due()) continue;
    const StatusOr<JobStatus> status = coordinator_->GetStatus(kStatusSeconds);
    // Open a new channel, because one that has failed may wait for seconds before it reconnects.
    if (!status.ok()) {
      WEIR_ASSIGN(coordinator_, Control::Open(job_, job_.cluster.servers[0]));
    }

    if (status.ok()) display_.Show(ProgressLine(*status));
  }
  if (job_.scripted) AwaitScripts();
  if (outcome_->ok()) outcome_ = script_failure_;
  AwaitExits(kGraceSeconds);
  children_.Signal(SIGTERM);
  AwaitExits(kGraceSeconds);
  WEIR_TRY(*outcome_);
  return NewSummary().value_or(JobStatus{.name = job_.name, .state = "stopped"});
}

Status Supervisor::Start(size_t id) {
  const Daemon& daemon = daemons_[id];
  Program program = daemon.program;
  if (!started_) std::ranges::copy(daemon.startup_words, std::back_inserter(program.words));
  return children_.Start(id, daemon.name, std::move(program));
}

void Supervisor::Poll() {
  const Children::Events events = children_.Poll(kPollSeconds);
  started_ = started_ || IsNew(OutputFolder::HistoryPath(job_.output));
  for (const auto& [child, text] : events.lines)
    display_.PrintLine(fmt::format("{}: {}", child, text));
  for (const Children::Exit& exit : events.exits) {
    if (daemons_[exit.id].program.script && WasPresentAtEnd(exit.id)) {
      if (!absl::IsCancelled(exit.outcome)) script_failure_.Update(exit.outcome);
    } else if (!outcome_) {
      OnExit(exit);
    }
    // Other daemons repeat shard 0's failure, but only shard 0 has the right exit status for it.
    if (exit.id == 0 && outcome_ && CauseOf(*outcome_) == Cause::kEndedByPeer && !exit.killed &&
        !exit.outcome.ok() && !absl::IsCancelled(exit.outcome))
      outcome_ = exit.outcome;
  }
}

void Supervisor::OnExit(const Children::Exit& exit) {
  Daemon& daemon = daemons_[exit.id];
  const bool shard = std::cmp_less(exit.id, job_.cluster.shards);
  const bool left = absl::IsCancelled(exit.outcome);
  const std::optional<JobStatus> summary = NewSummary();
  const bool finished = summary && summary->state == "finished";
  const bool ended = summary && EndedWithoutFailure(*summary);
  if (exit.id == 0 && (exit.outcome.ok() || (exit.killed && ended))) {
    outcome_ = finished ? OkStatus() : stopping_.value_or(OkStatus());
  } else if (exit.outcome.ok() && daemon.program.script && !summary) {
    OnExit({exit.id, false,
            Failed("{} has ended without closing a weir.torch.DistributedOptimizer", daemon.name)});
  } else if (exit.outcome.ok() || (daemon.program.script && ended)) {
    return;  // the job has ended, and shard 0's exit will decide the outcome
  } else if (left && LeaveRequested()) {
    if (exit.id == 0) outcome_ = ToldToLeave();
  } else if ((exit.killed || (shard && left)) && daemon.restarts < kMostRestarts) {
    display_.PrintLine(fmt::format("{}; restarting it ({} of at most {} times)",
                                   Reason(exit.outcome), ++daemon.restarts, kMostRestarts));
    if (const Status begun = Start(exit.id); !begun.ok()) outcome_ = begun;
  } else {
    const Status failure = left ? Failed("{}", Reason(exit.outcome)) : exit.outcome;
    if (shard || (!started_ && !IsDivergence(failure))) {
      outcome_ = failure;
      if (exit.id != 0) children_.Signal(SIGTERM);
    } else if (!HasEnoughWorkers() && !IsDivergence(failure)) {
      Stop(failure);
    } else if (!left && !IsDivergence(failure)) {
      display_.PrintLine(fmt::format("{} failed: {}", daemon.name, Reason(failure)));
    }
  }
}

bool Supervisor::HasEnoughWorkers() const {
  int workers = 0;
  for (size_t id = job_.cluster.shards; id < daemons_.size(); ++id)
    workers += children_.running(id) ? 1 : 0;
  return workers >= job_.cluster.min_workers;
}

void Supervisor::Stop(const Status& outcome) {
  if (stopping_ || outcome_) return;
  stopping_ = outcome;
  if (started_)
    display_.PrintLine(
        "stopping at a checkpoint" +
        std::string(LeaveRequested() ? "; another signal ends the job at once" : ""));
  stop_deadline_ = Now() + job_.cluster.worker_timeout_seconds;
  AskToStop();
}

void Supervisor::AskToStop() {
  const std::string reason = LeaveRequested() ? "a signal to weir run" : Reason(stopping_.value());
  stop_ = std::async(std::launch::async, [this, reason]() -> Status {
    WEIR_ASSIGN(const auto control, Control::Open(job_, job_.cluster.servers[0]));
    return control->Stop(reason).status();
  });
}

// If shard 0 did not answer, it may be restarting, so the stop is retried. If it answered but
// cannot write a checkpoint, only the current model can be saved.
void Supervisor::OnStopFailure(const Status& failure) {
  const bool answered = CauseOf(failure) == Cause::kServerError;
  if (started_ && !answered && Now() < stop_deadline_) return AskToStop();
  if (started_) {
    const StatusOr<Description> description = answered ? coordinator_->Describe() : failure;
    const std::string path = OutputFolder::ModelPath(job_.output);
    const Status kept =
        description.ok() ? GatherModel(job_, *description, path) : description.status();
    display_.PrintLine("ending the job without a new checkpoint; " +
                       (kept.ok() ? "its model is in " + path : Reason(kept)));
  }
  outcome_ = stopping_;
  children_.Signal(SIGTERM);
}

// The job would wait for a suspended shard until it timed out and failed, whereas a new process can
// recover the shard.
void Supervisor::KillFrozenShards() {
  const double limit = std::min(kFrozenSeconds, job_.cluster.start_timeout_seconds / 2);
  for (int shard = 0; shard < job_.cluster.shards; ++shard) {
    WaitTimer& frozen = daemons_[shard].frozen;
    if (!children_.Frozen(shard)) frozen.Reset();
    if (frozen.Advance(Now()) < limit) continue;
    display_.PrintLine(fmt::format("shard {} has been frozen for {}", shard, HumanSeconds(limit)));
    children_.Kill(shard);
    frozen.Reset();
  }
}

// Whether this run wrote the file. A file from an earlier run says nothing about this one.
bool Supervisor::IsNew(const std::string& path) const {
  return WriteTime(path) != old_write_times_.at(path) &&
         WriteTime(path) != std::filesystem::file_time_type::min();
}

std::optional<JobStatus> Supervisor::NewSummary() const {
  if (!IsNew(OutputFolder::SummaryPath(job_.output))) return std::nullopt;
  const StatusOr<JobStatus> summary = OutputFolder::ReadSummary(job_.output);
  return summary.ok() ? std::optional(*summary) : std::nullopt;
}

// A script may run for as long as it likes after the job has finished. After a stop, it gets one
// step timeout to save its optimizer.
void Supervisor::AwaitScripts() {
  if (stopping_ && started_) return AwaitExits(job_.cluster.step_timeout_seconds);
  for (size_t id = job_.cluster.shards; id < daemons_.size(); ++id) {
    // Do not wait for a script whose job failed, or that was restarted too late to join.
    if (!WasPresentAtEnd(id)) continue;
    while (children_.running(id) && !LeaveRequested()) Poll();
  }
}

// Whether the job has ended without failing, and its summary lists this worker.
bool Supervisor::WasPresentAtEnd(size_t id) const {
  const std::optional<JobStatus> summary = NewSummary();
  return summary && EndedWithoutFailure(*summary) &&
         std::ranges::count(summary->workers, std::to_string(id - job_.cluster.shards),
                            &WorkerStatus::name) > 0;
}

void Supervisor::AwaitExits(double seconds) {
  for (const double end = Now() + seconds; !children_.empty() && Now() < end;) Poll();
}

}  // namespace weir
