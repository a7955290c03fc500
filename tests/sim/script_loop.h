#pragma once

#include <deque>
#include <functional>
#include <numeric>

#include "worker/client/script.h"

namespace weir::sim {

// The loop of a simulated script: one pass over the job's epochs, one batch a step, with a loader
// that reads `lead` batches ahead.
//
// If the model has a table, a step adds its share to the row of each of its samples' positions, and
// to the row -1. It prefetches the next batch's rows if it has that batch.
class ScriptLoop {
 public:
  // `client` must outlive the loop.
  ScriptLoop(Client& client, int64_t samples, int64_t batch_size, int64_t epochs)
      : client_(client), script_(client) {
    client.prefetcher().BeginPass(samples, batch_size, samples * epochs);
  }

  // Returns a batch once there is one to train on. Until FinishStep, the client gets no message.
  StatusOr<std::optional<Lease>> Advance(double now) {
    if (looking_up_) return LookUp();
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
        return LookUp();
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
    ScriptMove move{ScriptMove::Kind::kTaken, {held_.front()}, notes};
    if (!client_.tables().specs().empty()) {
      const std::vector<int64_t> ids = IdsOf(held_.front());
      std::vector<float> gradients(ids.size(), -1);
      client_.tables().AddGradients({{0, ids}, gradients.data(), 1});
      move.rows = client_.tables().TakeGradients(std::array{1.0F}).value();
    }
    script_.Step(std::move(move));
    held_.pop_front();
    --requests_;
    computing_ = false;
  }

  bool computing() const { return computing_; }

  int lead = 0;
  ScriptNotes notes;  // sent with every step
  std::function<void()> before_close;
  std::vector<float> shared_row;  // the value of the row -1 in each step

 private:
  static std::vector<int64_t> IdsOf(const Lease& batch) {
    std::vector<int64_t> ids(batch.count + 1, -1);
    std::iota(ids.begin() + 1, ids.end(), batch.begin);
    return ids;
  }

  StatusOr<std::optional<Lease>> LookUp() {
    if (TableClient& tables = client_.tables(); !tables.specs().empty()) {
      const std::vector<int64_t> ids = IdsOf(held_.front());
      std::vector<float> rows(ids.size());
      WEIR_ASSIGN(const bool found, tables.TryRead({{0, ids}, rows.data(), 1}));
      looking_up_ = !found;
      if (looking_up_) return std::nullopt;
      WEIR_TRY(client_.replica().Refresh());
      shared_row.push_back(rows[0]);
      if (held_.size() > 1) tables.Prefetch({{{0, IdsOf(held_[1])}}}, /*next_step=*/true);
    }
    computing_ = true;
    return held_.front();
  }

  Client& client_;
  Script script_;
  std::deque<Lease> held_;
  int requests_ = 0;  // beyond its steps
  bool fetching_ = false;
  bool looking_up_ = false;
  bool computing_ = false;
  bool closed_ = false;
};

}  // namespace weir::sim
