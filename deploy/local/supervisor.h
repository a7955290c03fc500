#pragma once

#include <filesystem>
#include <future>

#include "common/base/time.h"
#include "common/rpc/control.h"
#include "common/telemetry/report/job_status.h"
#include "deploy/local/children.h"
#include "deploy/local/progress.h"

namespace weir {

// Runs the shards and workers of `weir run` until the job ends. It restarts a daemon that is
// killed, up to ten times, and kills and restarts a shard that stays suspended. A signal to this
// process stops the job at a checkpoint. No daemon outlives the supervisor.
class Supervisor {
 public:
  struct Daemon {
    std::string name;
    Program program;
    // These arguments are added to the program's only until the job has started training.
    std::vector<std::string> startup_words;
    int restarts = 0;
    WaitTimer frozen;
  };

  // The shards come first, in order. `job` and `display` must outlive the supervisor.
  Supervisor(const Job& job, std::vector<Daemon> daemons, ProgressDisplay& display)
      : job_(job), daemons_(std::move(daemons)), display_(display) {}

  // Blocks until the job ends, and returns its summary. If the job ended without writing one, the
  // result has only a name and the state "stopped". Call it once, from the main thread.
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
  Status script_failure_;           // the first failure of a script after the job ended
  std::optional<Status> stopping_;  // set during a stop, to the outcome to report after it
  double stop_deadline_ = 0;        // a stop that cannot reach shard 0 is retried until this time
  std::future<Status> stop_;
  // This is destroyed before `stop_`. Killing the daemons ends the RPC that `stop_` is waiting for.
  Children children_;
};

}  // namespace weir
