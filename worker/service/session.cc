#include "worker/service/session.h"

#include "common/base/log.h"

namespace weir {

StatusOr<std::unique_ptr<Session>> Session::Open(Job job, const WorkerOptions& options,
                                                 const Manifest& manifest,
                                                 std::unique_ptr<Device> device,
                                                 std::span<float* const> tensors,
                                                 std::function<bool()> interrupted) {
  WEIR_TRY(Validate(manifest));
  std::unique_ptr<Session> session(new Session(std::move(job), std::move(device)));
  WEIR_ASSIGN(session->runtime_, WorkerRuntime::Open(session->job_, options));
  WEIR_TRY(
      session->runtime_->Connect(manifest, *session->device_, tensors, std::move(interrupted)));
  session->script_.emplace(session->client());
  return session;
}

Status Session::Join() { return Await(); }

Status Session::Step(ScriptMove move) {
  if (outcome_) return *outcome_;
  if (!since_wait_) since_wait_.emplace();
  runtime_->exchange().NoteStep();
  script_.value().Step(std::move(move));
  return Await();
}

StatusOr<bool> Session::TryFetch(bool holds_batches) {
  Script& script = script_.value();
  script.Fetch(holds_batches);
  if (outcome_) return false;
  StatusOr<bool> complete = script.Advance(Now());
  runtime_->exchange().Flush();
  if (!complete.ok()) Leave(complete.status());
  return complete;
}

Status Session::Fetch() { return Await(); }

Status Session::Close() {
  script_.value().Close();
  return Await();
}

Status Session::Await() {
  if (outcome_) return *outcome_;
  ShardExchange& exchange = runtime_->exchange();
  if (since_wait_) exchange.Spend(Activity::kCompute, since_wait_->Lap());
  Status outcome = exchange.Await([this] { return script_.value().Advance(Now()); });
  if (since_wait_) since_wait_->Lap();
  if (outcome.ok() && client().state() != Client::State::kEnded) return outcome;
  Leave(outcome);
  if (!outcome.ok()) return outcome;
  LogInfo("the job has ended");
  if (client().final_checkpoint() == 0)
    LogWarning("it did so without this worker, whose weights may not be the last");
  client().replica().DropPushes();
  client().replica().ForgetOwnState();
  return client().replica().Refresh();
}

void Session::Leave(const Status& cause) {
  if (outcome_ || !script_) return;
  outcome_ = runtime_->exchange().Close(cause);
  runtime_->Disconnect();
}

Status Session::ShowReplica(bool keep_move) {
  if (keep_move && !outcome_) client().KeepMove();
  return client().replica().ResetLocalWeights();
}

Status Session::HideReplica() { return client().replica().Refresh(); }

}  // namespace weir
