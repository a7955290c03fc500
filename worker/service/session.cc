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

StatusOr<bool> Session::TryLookUp(const IdsAndRows& wanted) {
  if (outcome_) return false;
  WEIR_ASSIGN(const bool at_hand, client().tables().TryRead(wanted));
  if (at_hand) return true;
  ShardExchange& exchange = runtime_->exchange();
  if (since_wait_) exchange.Spend(Activity::kCompute, since_wait_->Lap());
  StatusOr<bool> found = exchange.TryLookUp(wanted);
  if (since_wait_) since_wait_->Lap();
  if (!found.ok()) Leave(found.status());
  return found;
}

Status Session::LookUp(const IdsAndRows& wanted) {
  WEIR_TRY(Await([&]() -> StatusOr<bool> {
    if (client().state() == Client::State::kEnded) return true;
    return client().tables().TryRead(wanted);
  }));
  return outcome_ ? OkStatus() : client().replica().Refresh();
}

void Session::Prefetch(std::span<const TableIds> wanted, bool next_step) {
  if (outcome_) return;
  client().tables().Prefetch(wanted, next_step);
  runtime_->exchange().Flush();
}

void Session::Finish(const std::string& reason) {
  if (outcome_) return;
  if (!client().subscription(0).supports(kScriptControl))
    LogWarning("shard 0 runs an older Weir, so finish() ends only this worker's training");
  client().Finish(reason);
  client().Advance(Now());
  runtime_->exchange().Flush();
}

void Session::Offer(const std::vector<bool>& tensors, const WeightsOffer& offer) {
  client().replica().offered().Copy(client().replica().store(), tensors);
  offer_ = offer;
}

Status Session::Close(ScriptNotes notes) {
  client().SetClosingNotes(std::move(notes), offer_);
  script_.value().Close();
  return Await();
}

Status Session::Await() {
  return Await([this] { return script_.value().Advance(Now()); });
}

Status Session::Await(const std::function<StatusOr<bool>()>& advance) {
  if (outcome_) return *outcome_;
  ShardExchange& exchange = runtime_->exchange();
  if (since_wait_) exchange.Spend(Activity::kCompute, since_wait_->Lap());
  Status outcome = exchange.Await(advance);
  if (since_wait_) since_wait_->Lap();
  if (outcome.ok() && client().state() != Client::State::kEnded) return outcome;
  Leave(outcome);
  if (!outcome.ok()) return outcome;
  LogInfo("the job has ended");
  if (client().final_checkpoint() == 0)
    LogWarning("it did so without this worker, whose weights may not be the last");
  if (offer_ && offer_->whole && !client().replica().offered().AreIn(client().replica().store()))
    LogWarning("the changes that this script made after its last step are not in the final model");
  client().replica().offered() = {};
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
  if (keep_move && !outcome_) KeepMove();
  return client().replica().ResetLocalWeights();
}

Status Session::HideReplica() { return client().replica().Refresh(); }

}  // namespace weir
