#pragma once

#include "worker/client/client.h"

namespace weir {

// Turns what a script wants into a client's steps, with no I/O. A script owns its loop and its
// optimizer: it moves the weights, and only then takes the step that pushes the move.
//
// Make one request, then call Advance after each of the client's messages until it returns true.
// The weights are then the script's again. Every request is complete once the job has ended.
class Script {
 public:
  // `client` must outlive the script. The first request is made: to join the job.
  explicit Script(Client& client) : client_(client) {}

  // Complete when the next step is allowed.
  void Step(ScriptMove move);

  // Complete when batch() has the next one, or the pass is over. A script that `holds_batches`
  // cannot wait for the other workers to use theirs, since they may be waiting for its own.
  void Fetch(bool holds_batches);
  const std::optional<Lease>& batch() const { return batch_; }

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
  float last_seconds_ = HUGE_VALF;
};

}  // namespace weir
