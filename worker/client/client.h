#pragma once

#include <deque>
#include <vector>

#include "common/job/plan.h"
#include "worker/client/batch_prefetcher.h"
#include "worker/client/state_dir.h"
#include "worker/client/subscription.h"

namespace weir {

// A worker's side of the protocol, with no socket, thread or clock: messages and the time go in,
// messages come out, and state() says what the owner may do. It knows blocks, not layers or data.
// client.cc has its links and seat, and client_steps.cc what it does with a seat.
class Client {
 public:
  enum class State : uint8_t {
    kWaiting,
    kReady,     // BeginStep may be called
    kStepping,  // FinishStep is next
    kEnded,
  };

  // `job`, `device` and `state_dir`, which may be null, must outlive the client. So must a script's
  // `tensors`: its weights on the device as float32, in the manifest's order.
  static StatusOr<std::unique_ptr<Client>> Create(const Job& job, const Manifest& manifest,
                                                  uint64_t worker_id, const Identity& identity,
                                                  Device& device, StateDir* state_dir = nullptr,
                                                  std::span<float* const> tensors = {});
  Client(const Client&) = delete;

  // Before anything else, with model.init_from. `tensors` are in the manifest's order.
  Status BringWeights(std::span<const std::vector<float>> tensors);

  State state() const;

  // Neither while stepping: an update would move the weights under the gradient. Tick is due
  // several times a second. After any failure only Leave may be called.
  Status Handle(const Envelope& envelope, double now);
  Status Tick(double now);

  // A lease without samples may still ask for an evaluation, which Tell then passes on.
  StatusOr<Lease> BeginStep(double now);
  Status FinishStep(const double* loss, double now);
  std::optional<Lease> NextLease() const;
  void TellScores(const Scores& scores);

  // For Script. A move is what the script has done to its tensors since its last step.
  struct Move {
    enum class Kind : uint8_t { kNone, kTaken, kSkipped };
    Kind kind = Kind::kNone;
    std::vector<Lease> used;
    int64_t staleness = 0;
    float seconds = 0;
  };
  Status FinishStep(const Move& move, double now);
  // The move survives whatever happens before its step.
  void KeepMove() { replica_.KeepMove(NextShare(), slot_ == 0); }
  float NextShare() const;
  // Gives up its seat until Rejoin or, once closed, for good.
  void GoIdle(bool closed);
  void Rejoin() { idle_ = closed_; }
  // Sends what those, or the borrower, have made due.
  void Advance(double now);
  BatchPrefetcher& prefetcher() { return prefetcher_; }
  int64_t Staleness() const { return std::max<int64_t>(step_ - Clock(), 0); }
  const Progress& progress() const { return recovery_state_.progress; }
  const Membership& membership() const { return recovery_state_.membership; }
  // The checkpoint whose state it has loaded from its state directory, or 0.
  uint64_t loaded_checkpoint() const { return saved_slot_ ? loaded_ : 0; }
  uint64_t id() const { return hello_.id; }
  // The job's last, once the replica has been checked against it; else 0.
  uint64_t final_checkpoint() const { return report_.done; }

  // The owner keeps its traffic and time up to date.
  Report& report() { return report_; }
  void TellReport();

  // Every shard has acknowledged all the samples that it has trained on.
  bool settled() const;
  // Hands back its leases and goes. The job goes on without it.
  void Leave(const Status& cause);

  std::vector<Envelope> TakeOutbox() { return std::exchange(outbox_, {}); }
  struct Notes {
    std::vector<std::string> news;
    std::vector<std::string> warnings;
  };
  Notes TakeNotes();

  Replica& replica() { return replica_; }
  const Subscription& subscription(int shard) const { return subscriptions_[shard]; }
  // Its replica follows every shard.
  bool current() const;
  // Of its last seat.
  int64_t slot() const { return slot_; }
  int64_t checksum_mismatches() const { return checksum_mismatches_; }
  int64_t skipped_steps() const { return skipped_steps_; }
  TrainingMeasures Measures() const;

 private:
  // What one shard has said under the present ticket.
  struct Pace {
    std::optional<int64_t> clock;
    int64_t acked = 0;
  };

  Client(const Job& job, Replica replica, StateDir* state_dir);
  Status Dispatch(int shard, const Message& message, double now);
  Status OnEnd(int shard, const End& end);
  Status OnRunInfo(const RunInfo& run_info);
  void OnMembership(const Membership& membership);
  Status OnUpdate(int shard, const Update& update, double now);
  void EndParticipation();
  void RequestJoin(double now);
  Hello MakeHello(int shard) const;
  std::string Unreached() const;

  bool AtFinalBarrier() const;
  bool MayStep() const;
  int64_t Acked() const;
  int64_t Clock() const;
  Status Compress(const Lease& lease, const double* loss, Push& push,
                  std::vector<Payload>& payloads);
  void NoteSkip(Push& push, const std::string& warning);
  float Overhead();
  Status Send(Push push, std::vector<Payload> payloads, double now);

  const Job& job_;
  Replica replica_;
  StateDir* state_dir_;
  Hello hello_;
  std::vector<Envelope> outbox_;
  Notes notes_;
  std::vector<Subscription> subscriptions_;
  bool ended_ = false;

  // From the coordinator. All but the plan go back to the next one.
  RecoveryState recovery_state_;
  double totals_time_ = 0;
  std::optional<Plan> plan_;
  bool has_run_info_ = false;  // on the present link
  uint64_t resume_from_ = 0;
  uint64_t loaded_ = 0;
  std::optional<int64_t> saved_slot_;
  std::string coordinator_waits_for_;
  std::string refusal_;
  PeerDeadline deadline_;

  // The seat. A new ticket ends it, and with it all that is unacknowledged.
  uint64_t incarnation_ = 1;
  std::optional<JoinRequest> told_;
  int64_t done_ = 0;  // under the ticket before
  bool participating_ = false;
  int64_t slot_ = 0;
  int64_t step_ = 0;  // the last one pushed
  int64_t last_with_samples_ = 0;
  std::vector<Pace> paces_;
  std::deque<Lease> leases_;
  Version forwarded_;  // the last roster passed on to the other shards

  BatchPrefetcher prefetcher_;
  bool idle_ = false;
  bool closed_ = false;
  float share_ = 1;  // of its last step
  float ratio_ = 0;  // the coordinator's choice, if it makes one
  TimeSplit seconds_at_push_;

  std::optional<Lease> current_;
  bool evaluating_ = false;  // for the final mark
  uint64_t evaluated_ = 0;
  Barrier to_save_;
  double step_began_ = 0;
  float step_seconds_ = 0;
  int skips_in_a_row_ = 0;

  Report report_;
  std::optional<double> loss_;
  int64_t staleness_ = 0;
  int64_t skipped_steps_ = 0;
  int64_t checksum_mismatches_ = 0;
};

}  // namespace weir
