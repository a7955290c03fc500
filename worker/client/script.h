#pragma once

#include "worker/client/client.h"

namespace weir {

// Drives a Client for a PyTorch script, with no I/O. The script owns its loop and its optimizer. It
// first changes the weights, and then calls Step. Advance pushes that change.
//
// Make one request, then call Advance after each of the client's messages until it returns true.
// The script may then use its weights again. Every request is complete once the job has ended.
class Script {
 public:
  // `client` must outlive the script. A new Script has already made the request to join the job.
  explicit Script(Client& client) : client_(client) {}

  // This request is complete when the next step is allowed.
  void Step(ScriptMove move);

  // This request is complete when batch() has the next batch, or the pass is over. At the end of a
  // pass, a script waits until all samples are used, unless it `holds_batches` that it has not
  // trained on: the other workers may be waiting for those. The pass is over at once when a script
  // has asked the job to finish.
  void Fetch(bool holds_batches);
  const std::optional<Lease>& batch() const { return batch_; }

  // Keeps the changes that the script has made since its last step, if the tensors are rebuilt.
  void KeepMove() { client_.KeepMove(may_lead_); }
  void Close() { request_ = Request::kClose; }

  StatusOr<bool> Advance(double now);

 private:
  enum class Request : uint8_t { kStep, kBatch, kClose };

  bool ready() const { return client_.state() == Client::State::kReady; }
  StatusOr<bool> Serve(double now);
  StatusOr<bool> ServeBatch(double now);
  Status Push(const ScriptMove& move, double now);
  Status GoIdle(double now);

  Client& client_;
  Request request_ = Request::kStep;
  std::optional<ScriptMove> move_;
  bool holds_batches_ = false;
  std::optional<Lease> batch_;

  std::optional<double> step_began_;
  int64_t staleness_ = 0;  // of the weights that the script has
  bool may_lead_ = true;
  float last_seconds_ = HUGE_VALF;
};

}  // namespace weir
