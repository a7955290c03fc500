#pragma once

#include <set>

#include "common/protocol/calling.h"
#include "server/coordinator/fleet.h"
#include "server/control/founder.h"
#include "server/coordinator/gatherer.h"
#include "server/coordinator/governor.h"
#include "server/control/ledger.h"
#include "server/coordinator/lender.h"
#include "server/control/referee.h"
#include "server/control/tally.h"

namespace weir {

// Shard 0's second job: it alone names the run, changes the roster, deals samples, takes
// checkpoints and ends the job. coordinator.cc has who is there, coordinator_saving.cc checkpoints
// and the end, coordinator_status.cc what it tells people, coordinator_stopping.cc early stopping,
// and coordinator_scripts.cc what only a job of scripts needs.
class Coordinator {
 public:
  // `job`, `terms` and `outbox` must outlive the coordinator. `own` describes its own shard's work.
  Coordinator(const Job& job, Past past, Terms& terms, Outbox& outbox,
              std::function<TrainingMeasures()> own);

  // Returns whether the caller is in. If not, it has been told, or the failure is the reason.
  StatusOr<bool> Admit(PeerId peer, const Hello& hello);
  void Handle(PeerId peer, const Message& message, double now);
  void OnGone(PeerId peer, const End& how);
  // Adds leases and progress to an update from its own shard.
  void Complete(PeerId peer, Update& update, double now);

  // After any of those.
  void Advance(double now);
  void Tick(double now);

  // Ends the job at a checkpoint. If that cannot be written, training goes on instead.
  void Stop(const std::string& reason);
  std::optional<Status> TakeStopFailure() { return std::exchange(stop_failure_, std::nullopt); }

  // The weights stand still: the owner writes them, and says how that went.
  struct ModelOrder {
    std::optional<Evaluation> new_best;  // they are to be kept as the best, not as the job's model
    bool from_best = false;              // the job's model is the best that was kept
    std::string checkpoint;              // that has them, if any does
  };
  std::optional<ModelOrder> ModelDue(double now) const;
  void OnModel(const Status& written, double now);

  // Set once the process should end. `job_ended` is whether the job has, too.
  const std::optional<Status>& outcome() const { return outcome_; }
  bool job_ended() const { return job_ended_; }
  void EndJob(const Status& outcome);

  const Founder& founder() const { return founder_; }
  bool started() const { return started_; }
  JobStatus status() const;
  JobStatus Summary(const Status& outcome) const;
  const TimeSplit& seconds() const { return ledger_.seconds(); }

 private:
  static constexpr double kRetrySeconds = 5;

  struct Ending {
    Mark mark;
    bool pause = false;       // for early stopping, which decides whether the job goes on
    std::vector<Seat> seats;  // before a pause
    bool complete = false;    // and not only stopped
    std::optional<StatusOr<std::string>> checkpoint;
    bool evaluated = false;
    std::optional<Evaluation> new_best;  // not yet written
    double next_try = 0;                 // for the model
  };

  void OnWorker(PeerId peer, Crew::Worker& worker, const Message& message, double now);
  void Govern(Governor& governor, const Push& push, double now);
  void OnShard(int shard, PeerId peer, const Message& message);
  Status Begin(double now);
  void SendCharter(PeerId peer, bool shard, Charter::Origin origin);
  void StartDealing(double now);
  int64_t LeastSeats() const;
  std::vector<uint64_t> Members() const;
  void PublishRoster(double now);
  void Progress() { patience_.Reset(), waited_ = 0, advanced_ = true; }

  void AdvanceEnding(Dealer& dealer, double now);
  void AdvanceCheckpoint(Dealer& dealer, double now);
  void AdvanceFarewells(double now);
  void WatchDisk(double now);
  bool AllDone(const Dealer& dealer) const;
  int64_t StepReached(const Dealer& dealer) const;
  bool StepsDue(const Dealer& dealer) const;
  bool CheckpointDue(const Dealer& dealer, double now) const;
  void StartCheckpoint(Dealer& dealer, Mark mark, double now);
  std::vector<const Crew::Worker*> Unfinished() const;
  uint64_t Evaluator() const;

  bool MayPause() const;
  void BeginPause(Dealer& dealer, double now);
  void AdvancePause(Dealer& dealer, const Referee& referee);
  void Judge(Ending& ending, const Scores& scores);
  void OnBest(Ending& ending, const Status& written, double now);

  void OnScript(Lender& lender, PeerId peer, Crew::Worker& worker, const Message& message,
                bool counted);
  void Lend(Lender& lender);
  void Recall(Lender& lender, double now);
  bool AllClosed() const;
  uint64_t Leader(const std::vector<uint64_t>& members) const;
  bool NobodyWaits() const;

  std::string WaitingFor() const;
  std::string WaitingForShards() const;
  void Event(const char* event, const std::string& detail = "", const WorkerStatus* gone = nullptr);
  void KeepTime(double now);

  const Job& job_;
  Terms& terms_;
  Outbox& outbox_;
  std::function<TrainingMeasures()> own_;
  std::optional<Status> outcome_;
  bool job_ended_ = false;
  bool changed_ = true;  // in more than a push since the last Advance

  Founder founder_;
  Fleet fleet_;
  Crew crew_;
  Roster roster_;
  std::set<uint64_t> called_;  // of the workers that callers remember
  WaitTimer age_;              // since the start of the process, then since the run was adopted
  bool awaits_callers_ = true;

  std::optional<Dealer> dealer_;  // once shard 0 has weights
  std::optional<Lender> lender_;  // with it, for scripts; the dealer then deals steps alone
  bool one_has_closed_ = false;
  Ledger ledger_;
  std::optional<Governor> governor_;  // with compression.ratio: auto
  bool told_overwhelmed_ = false;
  bool started_ = false;
  bool first_seats_ = false;  // of a new era are still to be given, all at once
  double totals_sent_ = -1;

  std::optional<Gatherer> gatherer_;
  bool unsaved_ = false;
  double next_checkpoint_ = 0;  // its time; with a count of steps, the earliest
  int64_t checkpoint_step_ = 0;
  std::optional<int64_t> saved_position_;
  int64_t failed_checkpoints_ = 0;
  bool saved_for_farewell_ = false;
  WaitTimer disk_silence_;

  std::optional<std::string> stop_;
  std::optional<Status> stop_failure_;
  std::optional<Ending> ending_;
  std::optional<Referee> referee_;  // with early stopping, once there is a dealer
  bool out_of_patience_ = false;

  Patience patience_;  // since the job last moved
  double waited_ = 0;
  bool advanced_ = false;
  double next_word_ = 0;
  double last_tick_ = 0;
};

}  // namespace weir
