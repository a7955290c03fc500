#pragma once

#include "common/job/job.h"
#include "common/protocol/outbox.h"
#include "server/coordinator/worker_registry.h"

namespace weir {

// Keeps what scripts share besides weights: the means of their logged values, the state of their
// small registered objects, and a request to finish. It passes each change on with the updates.
class ScriptBoard {
 public:
  using Worker = WorkerRegistry::Worker;

  // Both arguments must outlive the board.
  ScriptBoard(const Job& job, Outbox& outbox) : job_(job), outbox_(outbox) {}

  // For a push that the scheduler has recorded.
  void OnPush(Worker& worker, const Push& push, size_t participants);
  void OnJoinRequest(const JoinRequest& request);
  // Adds what the worker has not heard yet.
  void AddToUpdate(Worker& worker, Update& update);

  Logged logged() const;
  const std::string& state() const { return state_; }
  void set_state(std::string state);
  const std::optional<std::string>& finish() const { return finish_; }

 private:
  struct Sum {
    double total = 0;
    int64_t count = 0;
  };
  struct Value {
    double mean = 0;
    uint64_t changed = 0;  // the value of changes_ when `mean` was set, or 0 if it never was
    Sum pushed;            // of the values that are not yet in a mean
    Sum closing;           // of those that came after last steps, which count at the job's end
  };

  void AddLogged(const Logged& logged, Sum Value::*to);
  void ComputeMeans(Sum Value::*of);
  void CompareSignature(const Worker& worker, const std::vector<float>& signature);

  const Job& job_;
  Outbox& outbox_;
  uint64_t changes_ = 0;
  std::map<std::string, Value> values_;
  size_t pushes_ = 0;  // since the last means
  int64_t last_step_ = 0;
  bool warned_of_names_ = false;

  std::string state_;
  uint64_t state_changed_ = 0;
  std::optional<std::string> finish_;
  uint64_t finish_changed_ = 0;

  std::map<uint64_t, std::pair<std::string, std::vector<float>>> signatures_;  // by worker, named
  bool warned_of_batches_ = false;
};

}  // namespace weir
