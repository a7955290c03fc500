#pragma once

#include "worker/client/script.h"
#include "worker/service/worker_runtime.h"

namespace weir {

// Connects a script, such as a PyTorch training loop, to a job. Each request blocks until it is
// complete. Only heartbeats are sent between calls, so the weights never change while the script
// uses them. Only one thread may call at a time.
//
// After a failure the worker has left the job, and Join, Step, Fetch and Close return that failure
// again.
class Session {
 public:
  // `tensors` are the script's float32 weights on `device`, and must outlive the session. While a
  // request waits, it calls `interrupted` several times a second, and leaves the job if that
  // returns true.
  static StatusOr<std::unique_ptr<Session>> Open(Job job, const WorkerOptions& options,
                                                 const Manifest& manifest,
                                                 std::unique_ptr<Device> device,
                                                 std::span<float* const> tensors,
                                                 std::function<bool()> interrupted);
  ~Session() { Leave(Failed("its script has ended")); }

  // Later calls queue their device work on this stream.
  void UseStream(Stream stream) { device_->set_stream(stream); }

  // Returns when the tensors hold the job's weights and a step is allowed.
  Status Join();
  // Pushes the script's change to the tensors, and returns when the next step is allowed.
  Status Step(ScriptMove move);

  // These get the next batch. TryFetch neither waits nor changes the weights. If it returns false,
  // call Fetch, which may do both. Afterwards batch() is empty if the pass is over. For
  // `holds_batches`, see Script::Fetch.
  StatusOr<bool> TryFetch(bool holds_batches);
  Status Fetch();
  // Call before them if the script has changed its tensors since its last step.
  void KeepMove() { script_.value().KeepMove(); }
  const std::optional<Lease>& batch() const { return script_.value().batch(); }

  // These write the rows of the ids, on the host. TryLookUp may wait, but does not change
  // the weights. If it returns false, call LookUp, which may. Both write nothing once the
  // session is over. Too many ids fail as bad input, and the worker then stays in the job.
  StatusOr<bool> TryLookUp(const IdsAndRows& wanted);
  Status LookUp(const IdsAndRows& wanted);
  // See TableClient::Prefetch.
  void Prefetch(std::span<const TableIds> wanted, bool next_step);

  // Puts the replica's weights in the tensors until HideReplica is called. `keep_move` is whether
  // to keep the changes that the script has made to the tensors since its last step.
  Status ShowReplica(bool keep_move);
  Status HideReplica();

  // Asks every script of the job to finish, without waiting.
  void Finish(const std::string& reason);
  // Call before Close. Offers the present values of the marked tensors as the job's final ones.
  void Offer(const std::vector<bool>& tensors, const WeightsOffer& offer);
  // Returns when the job has ended. The tensors then hold the job's weights.
  Status Close(ScriptNotes notes = {});
  // Leaves the job without waiting for it to end. Does nothing if the session is over.
  void Leave(const Status& cause);

  // Whether the job has ended or this worker has left it.
  bool over() const { return outcome_.has_value(); }
  const Job& job() const { return job_; }
  Client& client() { return runtime_->client(); }

 private:
  Session(Job job, std::unique_ptr<Device> device)
      : job_(std::move(job)), device_(std::move(device)) {}
  // Waits until the script's request is complete, or until `advance` returns true.
  Status Await();
  Status Await(const std::function<StatusOr<bool>()>& advance);

  Job job_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<WorkerRuntime> runtime_;
  std::optional<Script> script_;
  std::optional<Status> outcome_;
  std::optional<WeightsOffer> offer_;
  // Times the script's work between waits, from the first step on.
  std::optional<Stopwatch> since_wait_;
};

}  // namespace weir
