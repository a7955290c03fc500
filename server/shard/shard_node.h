#pragma once

#include "common/protocol/calling.h"
#include "server/shard/publisher.h"
#include "server/shard/recovery.h"

namespace weir {

// A shard's life: it calls the coordinator, comes by its weights, and publishes them until the job
// ends or a newer process takes its place. Shard 0's is no different.
class ShardNode {
 public:
  // `job`, `device`, `terms` and `outbox` must outlive it.
  ShardNode(const Job& job, int index, Device& device, Terms& terms, Outbox& outbox);

  void OnCoordinator(const Message& message);
  void OnWorker(PeerId peer, const Hello& hello);
  // The failure says which rule the worker broke.
  Status Handle(PeerId peer, const Message& message);
  void OnGone(PeerId peer);

  // After any of those.
  void Advance(double now);
  void Tick(double now);

  // Asks the coordinator for a checkpoint first, and ends within cluster.worker_timeout.
  void Leave();

  // Set once the process should end. `job_ended` is whether the job has, too.
  const std::optional<Status>& outcome() const { return outcome_; }
  bool job_ended() const { return job_ended_; }

  // Set once the coordinator has named the run.
  const std::optional<Charter>& charter() const { return charter_; }
  const Publisher* publisher() const { return publisher_ ? &*publisher_ : nullptr; }
  StatusOr<Payload> ReadWeights(size_t block);
  // Empty while it serves.
  std::string WaitingFor() const;
  // Whether it knows that somebody trains.
  bool in_use() const { return chartered_ && (!roster_.seats.empty() || roster_.mark.final); }
  size_t workers() const { return callers_.size(); }
  TrainingMeasures Measures() const;

 private:
  Status Dispatch(const Message& message);
  Status OnCharter(const Charter& charter);
  void OnEnd(const End& end);
  void Follow(const Roster& roster);
  void Serve(Shard shard, Version version, UpdateLog log);
  void ServeFirstWeights(Shard shard, const Version& from);
  void Subscribe(PeerId peer, Hello& hello);
  void FinishRecovery(double now);
  void TellStanding();
  std::string name() const { return fmt::format("shard {}", index_); }

  const Job& job_;
  int index_;
  Device& device_;
  Terms& terms_;
  Outbox& outbox_;
  std::optional<Status> outcome_;
  bool job_ended_ = false;

  Redial redial_;
  bool chartered_ = false;  // on the present link
  Patience patience_;       // for that
  std::string coordinator_says_;
  std::optional<Charter> charter_;
  Roster roster_;
  std::optional<Standing> told_;
  bool advanced_ = false;  // the recovery, since the coordinator and the workers last heard
  double next_word_ = 0;
  std::optional<WaitTimer> leaving_;

  Recovery::Callers callers_;
  Tally tally_;
  std::optional<Recovery> recovery_;  // at most one of these two
  std::optional<Publisher> publisher_;
};

}  // namespace weir
