#include "server/coordinator/script_board.h"

#include "common/base/text.h"
#include "server/control/job_stats.h"

namespace weir {
namespace {

constexpr size_t kMostSignatures = 64;
// A GPU may add in any order, so the gradients of one batch differ by about this much.
constexpr float kSignatureTolerance = 1e-5F;

}  // namespace

void ScriptBoard::OnPush(Worker& worker, const Push& push, size_t participants) {
  worker.has_pushed = worker.has_pushed || push.trained();
  last_step_ = push.step;
  if (const std::optional<ScriptNotes>& notes = push.notes) {
    AddLogged(notes->logged, &Value::pushed);
    if (!notes->state.empty()) set_state(notes->state);
    if (!notes->signature.empty()) CompareSignature(worker, notes->signature);
  }
  if (++pushes_ >= participants && job_.consistency.mode != Mode::kSync)
    ComputeMeans(&Value::pushed);
}

void ScriptBoard::OnJoinRequest(const JoinRequest& request) {
  if (request.finish && !finish_) {
    finish_ = OneLine(*request.finish);
    finish_changed_ = ++changes_;
  }
  if (!request.notes) return;
  AddLogged(request.notes->logged, &Value::closing);
  if (!request.notes->state.empty()) set_state(request.notes->state);
}

void ScriptBoard::set_state(std::string state) {
  if (state.size() > kMaxScriptStateBytes) return;
  state_ = std::move(state);
  state_changed_ = ++changes_;
}

void ScriptBoard::AddLogged(const Logged& logged, Sum Value::*to) {
  for (const auto& [name, number] : logged) {
    if (name.size() > kMaxLoggedNameBytes) continue;
    if (values_.size() < kMostLoggedNames || values_.contains(name)) {
      Sum& sum = values_[name].*to;
      sum.total += number;
      ++sum.count;
    } else if (!std::exchange(warned_of_names_, true)) {
      outbox_.Warn(fmt::format("the job keeps {} logged values, so {} and later ones are left out",
                               kMostLoggedNames, OneLine(name)));
    }
  }
}

void ScriptBoard::ComputeMeans(Sum Value::*of) {
  pushes_ = 0;
  for (auto& [name, value] : values_) {
    const Sum sum = std::exchange(value.*of, {});
    if (sum.count == 0) continue;
    value.mean = sum.total / static_cast<double>(sum.count);
    value.changed = ++changes_;
  }
}

// In sync mode the means change only with the update that completes a round, so that all workers
// have the same ones at the same step. An update to a worker that does not train has no clock.
void ScriptBoard::AddToUpdate(Worker& worker, Update& update) {
  if (update.final != 0 || (job_.consistency.mode == Mode::kSync && update.incarnation != 0 &&
                            update.clock >= last_step_))
    ComputeMeans(&Value::pushed);
  if (update.final != 0) ComputeMeans(&Value::closing);
  const uint64_t heard = std::exchange(worker.heard_changes, changes_);
  if (heard == changes_) return;
  ScriptNews news;
  for (const auto& [name, value] : values_) {
    if (value.changed > heard) news.logged[name] = value.mean;
  }
  if (state_changed_ > heard && !worker.has_pushed) news.state = state_;
  if (finish_changed_ > heard) news.finish = finish_;
  if (!news.logged.empty() || !news.state.empty() || news.finish) update.news = std::move(news);
}

Logged ScriptBoard::logged() const {
  Logged logged;
  for (const auto& [name, value] : values_) {
    if (value.changed > 0) logged[name] = value.mean;
  }
  return logged;
}

void ScriptBoard::CompareSignature(const Worker& worker, const std::vector<float>& signature) {
  if (warned_of_batches_ || signature.size() > kMaxSignatureSize) return;
  const auto close = [](float one, float other) {
    return std::abs(one - other) <= kSignatureTolerance * std::abs(one);
  };
  const std::string name = Describe(worker.identity);
  for (const auto& [id, other] : signatures_) {
    if (id == worker.id || !std::ranges::equal(signature, other.second, close)) continue;
    warned_of_batches_ = true;
    return outbox_.Warn(fmt::format(
        "{} and {} have the same first gradient, so they seem to train on identical batches; share "
        "the data out with optimizer.sampler(), or with Weir's Trainer, Accelerator or "
        "WeirStrategy",
        other.first, name));
  }
  if (signatures_.size() < kMostSignatures) signatures_[worker.id] = {name, signature};
}

}  // namespace weir
