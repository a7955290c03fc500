#pragma once

#include "worker/client/script.h"
#include "worker/service/worker_runtime.h"

namespace weir {

// A script's membership of a job: its requests, each waited for. Nothing happens between calls but
// heartbeats, so the weights never change under the script. One thread at a time may call.
//
// After a failure the worker has left the job, and every request fails in the same way.
class Session {
 public:
  // `tensors` are the script's float32 weights on `device`, which must outlive the session. While a
  // request waits, `interrupted` is asked several times a second.
  static StatusOr<std::unique_ptr<Session>> Open(Job job, const WorkerOptions& options,
                                                 const Manifest& manifest,
                                                 std::unique_ptr<Device> device,
                                                 std::span<float* const> tensors,
                                                 std::function<bool()> interrupted);
  ~Session() { Leave(Failed("its script has ended")); }

  // The work of later calls is ordered on this stream.
  void UseStream(Stream stream) { device_->set_stream(stream); }

  // Returns when the tensors hold the job's weights and a step is allowed.
  Status Join();
  Status Step(ScriptMove move);

  // Fetch may change the weights. TryFetch does not, and returns false if Fetch is needed.
  StatusOr<bool> TryFetch(bool holds_batches);
  Status Fetch();
  const std::optional<Lease>& batch() const { return script_.value().batch(); }

  // Puts the replica in the tensors until HideReplica. `keep_move` is whether what the script has
  // done to them since its last step still counts.
  Status ShowReplica(bool keep_move);
  Status HideReplica();

  // Returns when the job has ended, with its weights in the tensors.
  Status Close();
  void Leave(const Status& cause);

  // The job has ended, or this worker has left it.
  bool over() const { return outcome_.has_value(); }
  const Job& job() const { return job_; }
  Client& client() { return runtime_->client(); }

 private:
  Session(Job job, std::unique_ptr<Device> device)
      : job_(std::move(job)), device_(std::move(device)) {}
  Status Await();

  Job job_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<WorkerRuntime> runtime_;
  std::optional<Script> script_;
  std::optional<Status> outcome_;
  std::optional<Stopwatch> outside_;  // since the last wait, from the first step on
};

}  // namespace weir
