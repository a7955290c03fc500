#pragma once

#include "worker/client/batch_prefetcher.h"
#include "worker/client/job_connection.h"
#include "worker/client/participation.h"
#include "worker/client/push_writer.h"
#include "worker/client/saved_state.h"
#include "worker/client/stepper.h"
#include "worker/client/table_client.h"

namespace weir {

// A worker's side of the protocol, with no socket, thread or clock. Messages and the time go in,
// messages come out, and state() says what the owner may do next. It knows blocks of weights, and
// nothing of layers or data.
//
// It joins four parts. JobConnection keeps the links and the replica up to date. Participation
// says when a step is allowed. Stepper turns the step into a push, and PushWriter sends it.
class Client {
 public:
  enum class State : uint8_t {
    kWaiting,
    kReady,     // BeginStep may be called
    kStepping,  // FinishStep must be called next
    kEnded,
  };

  // `job`, `device` and `state_dir`, which may be null, must outlive the client. So must a script's
  // `tensors`, which are its weights on the device as float32, in the manifest's order.
  static StatusOr<std::unique_ptr<Client>> Create(const Job& job, const Manifest& manifest,
                                                  uint64_t worker_id, const Identity& identity,
                                                  Device& device, StateDir* state_dir = nullptr,
                                                  std::span<float* const> tensors = {});
  Client(const Client&) = delete;

  // With model.init_from, call this first. `tensors` are in the manifest's order.
  Status BringWeights(std::span<const std::vector<float>> tensors);

  State state() const;

  // Handle and Tick may not be called during a step, because an update would change the weights
  // while the gradient is taken. Call Tick several times a second. After any failure, call only
  // Leave.
  Status Handle(const Envelope& envelope, double now);
  Status Tick(double now);

  // A lease without samples may still ask for an evaluation. TellScores then sends its result.
  StatusOr<Lease> BeginStep(double now);
  void TellScores(const Scores& scores);
  // `loss` is the sum over the batch, on the device.
  Status FinishStep(const double* loss, double now);
  std::optional<Lease> NextLease() const { return participation_.NextLease(); }

  // The next group of functions is for Script.
  Status FinishStep(const ScriptMove& move, double now);
  // Makes sure that the script's last move is not lost if the worker has to rejoin before pushing
  // it.
  void KeepMove(bool may_lead) { replica_.KeepMove(NextShare(), may_lead && slot() == 0); }
  bool MayLead() const { return participation_.MayLead(); }
  float NextShare() const;
  // Stops taking part until Rejoin is called or, if `closed`, for good.
  void GoIdle(bool closed);
  // What the request that says that the script has closed will carry.
  void SetClosingNotes(ScriptNotes notes, std::optional<WeightsOffer> offer);
  // Asks every script to finish. The job keeps the first reason.
  void Finish(const std::string& reason);
  // All that the coordinator has told this script, with the newest value of each part.
  const ScriptNews& news() const { return news_; }
  void Rejoin() { idle_ = closed_; }
  // Sends the messages that those calls, or the prefetcher, have made due.
  void Advance(double now);
  BatchPrefetcher& prefetcher() { return prefetcher_; }
  TableClient& tables() { return tables_; }
  int64_t Staleness() const { return participation_.Staleness(); }
  int64_t UncountedSteps() const { return participation_.UncountedSteps(); }
  const Progress& progress() const { return connection_.job_state().progress; }
  const Membership& membership() const { return connection_.job_state().membership; }
  // The checkpoint whose state was looked for in the state directory, or 0.
  uint64_t loaded_checkpoint() const { return saved_state_.loaded_checkpoint(); }
  // The job's last checkpoint, once the replica has been checked against it. Otherwise 0.
  uint64_t final_checkpoint() const { return stepper_.report().done; }
  // The last periodic checkpoint for which this worker has saved its state, or 0.
  uint64_t periodic_checkpoint() const { return saved_state_.last_barrier(); }
  // Whether the generation began at a checkpoint that --resume-from chose. State that was saved at
  // any other checkpoint may then come from the trouble that the user went back from.
  bool rewound() const { return rewound_; }
  // Rises each time that a script's optimizer has to start afresh.
  int64_t optimizer_resets() const { return rewinds_ + stepper_.refused_pushes(); }
  uint64_t run_id() const { return connection_.run_id(); }
  uint64_t id() const { return connection_.worker_id(); }

  // The owner keeps the report's traffic and times up to date.
  Report& report() { return stepper_.report(); }
  void TellReport() { connection_.SendReport(stepper_.report()); }

  // Whether every shard has acknowledged all the samples that this worker has trained on.
  bool settled() const { return participation_.settled(); }
  // Returns its leases and closes its links. The job goes on without it.
  void Leave(const Status& outcome);

  std::vector<Envelope> TakeOutbox() { return std::exchange(outbox_.messages, {}); }
  std::vector<Outbox::Note> TakeNotes();

  Replica& replica() { return replica_; }
  PushWriter& push_writer() { return push_writer_; }
  const Subscription& subscription(int shard) const { return connection_.subscription(shard); }
  // Whether the replica follows every shard.
  bool current() const { return connection_.current(); }
  int64_t slot() const { return participation_.slot(); }
  int64_t checksum_mismatches() const { return connection_.checksum_mismatches(); }
  int64_t skipped_steps() const { return stepper_.skipped_steps(); }
  TrainingMeasures Measures() const { return stepper_.Measures(); }

 private:
  Client(const Job& job, Hello hello, Replica replica, StateDir* state_dir);
  Status Dispatch(const Envelope& envelope, double now);
  Status OnRunInfo(const RunInfo& run_info);
  void OnMembership(const Membership& next);
  Status OnUpdate(int shard, const Update& update, double arrived, double now);
  void OnLost(int shard, const Lost& lost);
  void OnNews(const ScriptNews& news);
  void EndParticipation();
  void RequestJoin(double now);
  bool FollowsWindow() const;
  int64_t JobStep() const;
  EarlyParts BeginPush(bool has_work);
  Status Send(Stepper::Result result, bool has_work, double now);

  const Job& job_;
  Outbox outbox_;
  Replica replica_;
  JobConnection connection_;
  Participation participation_;
  Stepper stepper_;
  PushWriter push_writer_;
  SavedState saved_state_;
  BatchPrefetcher prefetcher_;
  TableClient tables_;

  std::optional<JoinRequest> last_request_;  // on the present link to the coordinator
  uint64_t evaluated_ = 0;                   // the last final barrier at which it began to evaluate
  bool evaluating_ = false;                  // the present step is that evaluation
  double waited_at_push_ = 0;                // the report's total at the last push
  ScriptNews news_;
  std::optional<ScriptNotes> closing_notes_;
  std::optional<WeightsOffer> offer_;
  bool rewound_ = false;
  int64_t rewinds_ = 0;
  bool idle_ = false;
  bool closed_ = false;
  bool ended_ = false;
};

}  // namespace weir
