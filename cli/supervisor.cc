#include "cli/supervisor.h"

#include <csignal>

#include "common/base/process.h"
#include "common/base/time.h"
#include "common/protocol/ending.h"
#include "common/report/output_folder.h"
#include "common/report/status_text.h"

namespace weir {
namespace {

constexpr int kMostRestarts = 10;  // of each daemon
constexpr double kPollSeconds = 0.05;
constexpr double kStatusSeconds = 0.5;
// At the end the daemons get this long to go by themselves, and as long again after SIGTERM.
constexpr double kGraceSeconds = 2;

}  // namespace

Status Supervisor::Run() {
  WEIR_ASSIGN(coordinator_, Control::Open(job_, job_.cluster.servers[0]));
  for (size_t id = 0; id < daemons_.size(); ++id) WEIR_TRY(Start(id));
  while (!outcome_) {
    Poll();
    if (LeaveRequested()) Stop(ToldToLeave());
    if (stop_.valid() && stop_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
      // Without a stop, each shard still tries for a checkpoint when it is told to leave.
      if (const Status stopped = stop_.get(); !stopped.ok() && !outcome_) {
        if (started_) display_.Say("cannot stop the job at one step: " + Reason(stopped));
        outcome_ = stopping_;
        children_.Signal(SIGTERM);
      }
    }
    if (outcome_ || (started_ && !display_.due())) continue;
    const StatusOr<JobStatus> status = coordinator_->GetStatus(kStatusSeconds);
    // A channel that has failed may take seconds to try again.
    if (!status.ok()) {
      WEIR_ASSIGN(coordinator_, Control::Open(job_, job_.cluster.servers[0]));
    }
    started_ = started_ || (status.ok() && status->state == "running");
    if (status.ok() && display_.due()) display_.Show(ProgressLine(*status));
  }
  AwaitExits(kGraceSeconds);
  children_.Signal(SIGTERM);
  AwaitExits(kGraceSeconds);
  return *outcome_;
}

Status Supervisor::Start(size_t id) {
  const Daemon& daemon = daemons_[id];
  std::vector<std::string> words = daemon.words;
  if (!started_) words.insert(words.end(), daemon.first_words.begin(), daemon.first_words.end());
  return children_.Start(id, daemon.name, words);
}

void Supervisor::Poll() {
  const Children::News news = children_.Poll(kPollSeconds);
  for (const std::string& line : news.lines) display_.Say(line);
  for (const Children::Exit& exit : news.exits) {
    if (!outcome_) OnExit(exit);
    // The others pass shard 0's reason on, but not its exit status.
    if (exit.id == 0 && outcome_ && Reason(*outcome_) == Reason(exit.outcome))
      outcome_ = outcome_->ok() ? OkStatus() : exit.outcome;
  }
}

void Supervisor::OnExit(const Children::Exit& exit) {
  Daemon& daemon = daemons_[exit.id];
  const bool shard = std::cmp_less(exit.id, job_.cluster.shards);
  const bool left = absl::IsCancelled(exit.outcome);
  const StatusOr<JobStatus> summary = OutputFolder::ReadSummary(job_.output);
  const bool finished = summary.ok() && summary->state == "finished";
  if (exit.id == 0 && (exit.outcome.ok() || (exit.killed && started_ && finished))) {
    outcome_ = finished ? OkStatus() : stopping_.value_or(OkStatus());
  } else if (exit.outcome.ok()) {
    return;  // shard 0 follows
  } else if (left && LeaveRequested()) {
    if (exit.id == 0) outcome_ = ToldToLeave();
  } else if ((exit.killed || (shard && left)) && daemon.restarts < kMostRestarts) {
    display_.Say(fmt::format("{}; restarting it ({} of at most {} times)", Reason(exit.outcome),
                             ++daemon.restarts, kMostRestarts));
    if (const Status begun = Start(exit.id); !begun.ok()) outcome_ = begun;
  } else {
    const Status failure = left ? Failed("{}", Reason(exit.outcome)) : exit.outcome;
    if (shard || (!started_ && !IsDivergence(failure))) {
      outcome_ = failure;
      if (exit.id != 0) children_.Signal(SIGTERM);
    } else if (!HasWorkers() && !IsDivergence(failure)) {
      Stop(failure);
    } else if (!left && !IsDivergence(failure)) {
      display_.Say(fmt::format("{} failed: {}", daemon.name, Reason(failure)));
    }
  }
}

bool Supervisor::HasWorkers() const {
  int workers = 0;
  for (size_t id = job_.cluster.shards; id < daemons_.size(); ++id)
    workers += children_.running(id) ? 1 : 0;
  return workers >= job_.cluster.min_workers;
}

void Supervisor::Stop(const Status& outcome) {
  if (stopping_ || outcome_) return;
  stopping_ = outcome;
  if (started_)
    display_.Say("stopping at a checkpoint" +
                 std::string(LeaveRequested() ? "; another signal ends the job at once" : ""));
  stop_ = std::async(
      std::launch::async,
      [this, reason = LeaveRequested() ? "a signal to weir run" : Reason(outcome)]() -> Status {
        WEIR_ASSIGN(const auto control, Control::Open(job_, job_.cluster.servers[0]));
        return control->Stop(reason).status();
      });
}

void Supervisor::AwaitExits(double seconds) {
  for (const double end = Now() + seconds; !children_.empty() && Now() < end;) Poll();
}

}  // namespace weir
