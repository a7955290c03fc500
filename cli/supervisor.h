#pragma once

#include <future>

#include "cli/children.h"
#include "cli/progress.h"
#include "common/report/job_status.h"
#include "common/rpc/control.h"

namespace weir {

// Keeps the daemons of `weir run` going until the job ends, and turns a signal into a stop.
class Supervisor {
 public:
  struct Daemon {
    std::string name;
    std::vector<std::string> words;
    std::vector<std::string> first_words;  // added until the job has started
    int restarts = 0;
  };

  // The shards come first, in order. `job` and `display` must outlive the supervisor.
  Supervisor(const Job& job, std::vector<Daemon> daemons, ProgressDisplay& display)
      : job_(job), daemons_(std::move(daemons)), display_(display) {}

  // No daemon is left when it returns.
  Status Run();

 private:
  Status Start(size_t id);
  void Poll();
  void OnExit(const Children::Exit& exit);
  void Stop(const Status& outcome);
  void AwaitExits(double seconds);
  bool HasWorkers() const;

  const Job& job_;
  std::vector<Daemon> daemons_;
  ProgressDisplay& display_;
  std::unique_ptr<Control> coordinator_;
  bool started_ = false;
  std::optional<Status> outcome_;
  std::optional<Status> stopping_;  // the outcome once it has stopped
  std::future<Status> stop_;
  Children children_;  // destroyed first, which ends the call behind `stop_`
};

}  // namespace weir
