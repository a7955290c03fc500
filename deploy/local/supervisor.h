#pragma once

#include <filesystem>
#include <future>

#include "common/base/time.h"
#include "common/rpc/control.h"
#include "common/telemetry/report/job_status.h"
#include "deploy/local/children.h"
#include "deploy/local/progress.h"

namespace weir {

// Keeps the daemons of `weir run` going until the job ends, and turns a signal into a stop.
class Supervisor {
 public:
  struct Daemon {
    std::string name;
    Program program;
    std::vector<std::string> startup_words;  // added until the job has started
    int restarts = 0;
    WaitTimer frozen;
  };

  // The shards come first, in order. `job` and `display` must outlive the supervisor.
  Supervisor(const Job& job, std::vector<Daemon> daemons, ProgressDisplay& display)
      : job_(job), daemons_(std::move(daemons)), display_(display) {}

  // Returns the summary, which is empty if the job was stopped before it began.
  StatusOr<JobStatus> Run();

 private:
  Status Start(size_t id);
  void Poll();
  void OnExit(const Children::Exit& exit);
  void Stop(const Status& outcome);
  void AskToStop();
  void OnStopFailure(const Status& failure);
  void KillFrozenShards();
  bool IsNew(const std::string& path) const;
  std::optional<JobStatus> NewSummary() const;
  void AwaitExits(double seconds);
  void AwaitScripts();
  bool WasPresentAtEnd(size_t id) const;
  bool HasEnoughWorkers() const;

  const Job& job_;
  std::vector<Daemon> daemons_;
  ProgressDisplay& display_;
  std::unique_ptr<Control> coordinator_;
  std::map<std::string, std::filesystem::file_time_type> old_write_times_;
  bool started_ = false;
  std::optional<Status> outcome_;
  Status script_failure_;           // after the job had ended
  std::optional<Status> stopping_;  // the outcome once it has stopped
  double stop_deadline_ = 0;        // until when a stop that finds no shard 0 is tried again
  std::future<Status> stop_;
  Children children_;  // destroyed first, which ends the call behind `stop_`
};

}  // namespace weir
