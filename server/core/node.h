#pragma once

#include <map>
#include <optional>
#include <vector>

#include "common/base/time.h"
#include "server/core/lobby.h"
#include "server/core/run.h"

namespace weir {

// Everything that one server decides, with no socket, thread, clock or file: messages and the time
// go in, actions come out. Shard 0 is also the coordinator, which starts and ends the job.
class Node {
 public:
  enum class Phase : uint8_t {
    kWaiting,
    kRunning,
    kSaving,  // shard 0: the weights are final; the owner writes them and calls Finish
    kEnded,
  };

  struct Actions {
    std::vector<Envelope> messages;    // after an End, the owner closes that peer's link
    std::vector<std::string> history;  // lines of history.jsonl, from shard 0
    std::vector<std::string> warnings;
  };

  // `job` and `device` must outlive the node. Only shard 0 uses `run_id`.
  Node(const Job& job, int shard, uint64_t run_id, Device& device);

  void Handle(const Envelope& envelope, double now);
  // Call several times a second.
  void Tick(double now);
  // Ends the job for everyone, if it has not ended.
  void Finish(const Status& outcome);

  Actions TakeActions() { return std::exchange(actions_, {}); }

  Phase phase() const { return phase_; }
  const Status& outcome() const { return outcome_; }

  // The status now, and as it would be after Finish(outcome).
  JobStatus status() const;
  JobStatus Summary(const Status& outcome) const;
  TrainingMeasures Measures() const;

  // These fail until the job has started.
  StatusOr<Description> Describe() const;
  StatusOr<BlockData> ReadBlock(uint64_t run_id, size_t block);

 private:
  // A worker may reach this shard after the others have begun. The pacer bounds what it misses.
  struct Place {
    std::optional<PeerId> peer;
    std::vector<Message> missed;
  };

  bool coordinator() const { return shard_ == 0; }
  Status Dispatch(PeerId peer, const Message& message, double now);
  Status OnHello(PeerId peer, const Hello& hello, double now);
  Status OnGone(PeerId peer, const Status& cause);
  Status OnCoordinatorMessage(const Message& message, double now);
  Status OnWorkerMessage(PeerId peer, const Message& message, double now);

  Status Start(Welcome welcome, double now);
  void Seat(PeerId peer);
  void Refuse(PeerId peer, const std::string& reason);
  Status CheckDeadline(double waited) const;
  std::string WaitingFor() const;
  void Send(PeerId peer, Message message) {
    actions_.messages.push_back({peer, std::move(message)});
  }

  const Job& job_;
  int shard_;
  uint64_t run_id_;
  Device& device_;
  Phase phase_ = Phase::kWaiting;
  Status outcome_;
  Actions actions_;

  Lobby lobby_;
  std::optional<Run> run_;
  std::map<PeerId, size_t> slots_;
  std::vector<Place> places_;  // by slot
  WaitTimer stall_;            // since anything happened
  double next_history_ = 0;
};

}  // namespace weir
