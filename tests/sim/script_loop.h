#pragma once

#include <deque>
#include <functional>

#include "worker/client/script.h"

namespace weir::sim {

// The loop of a simulated script: one pass over the job's epochs, one batch a step, with a loader
// that reads `lead` batches ahead.
class ScriptLoop {
 public:
  // `client` must outlive the loop.
  ScriptLoop(Client& client, int64_t samples, int64_t batch_size, int64_t epochs)
      : script_(client) {
    client.prefetcher().BeginPass(samples, batch_size, samples * epochs);
  }

  // Returns a batch once there is one to train on. Until FinishStep, the client gets no message.
  StatusOr<std::optional<Lease>> Advance(double now) {
    while (!closed_) {
      WEIR_ASSIGN(const bool complete, script_.Advance(now));
      if (!complete) return std::nullopt;
      if (std::exchange(fetching_, false) && script_.batch())
        held_.push_back(script_.batch().value());
      if (requests_ <= lead) {
        ++requests_;
        fetching_ = true;
        script_.Fetch(!held_.empty());
      } else if (!held_.empty()) {
        computing_ = true;
        return held_.front();
      } else {
        closed_ = true;
        if (before_close) before_close();
        script_.Close();
      }
    }
    WEIR_TRY(script_.Advance(now).status());
    return std::nullopt;
  }

  void FinishStep() {
    script_.Step({ScriptMove::Kind::kTaken, {held_.front()}, notes});
    held_.pop_front();
    --requests_;
    computing_ = false;
  }

  bool computing() const { return computing_; }

  int lead = 0;
  ScriptNotes notes;  // sent with every step
  std::function<void()> before_close;

 private:
  Script script_;
  std::deque<Lease> held_;
  int requests_ = 0;  // beyond its steps
  bool fetching_ = false;
  bool computing_ = false;
  bool closed_ = false;
};

}  // namespace weir::sim
