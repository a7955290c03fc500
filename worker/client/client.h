#pragma once

#include <deque>
#include <set>
#include <vector>

#include "common/job/plan.h"
#include "worker/client/replica.h"

namespace weir {

// A worker's side of the protocol, with no socket, thread or clock: messages go in, messages come
// out, and state() says what the owner may do. It knows blocks, not layers or data.
class Client {
 public:
  enum class State : uint8_t {
    kJoining,   // not every shard has welcomed it
    kWaiting,   // for updates
    kReady,     // BeginStep may be called
    kStepping,  // FinishStep is next
    kFinal,     // the replica is the job's final model
    kEnded,
  };

  // `job` and `device` must outlive the client. Its Hello to shard 0 is in the outbox.
  static StatusOr<Client> Create(const Job& job, const Manifest& manifest, uint64_t worker_id,
                                 const Identity& identity, Device& device);

  State state() const;

  // Not while stepping: an update would move the weights under the gradient. After a failure only
  // Leave may be called.
  Status Handle(const Envelope& envelope);

  Lease BeginStep();
  Status FinishStep(const double* loss);
  std::optional<Lease> NextLease() const;

  // The position of the current step or, once final, of the job's end.
  int64_t position() const;

  void Tell(Message to_coordinator) { outbox_.push_back({0, std::move(to_coordinator)}); }
  // Ends the job for everyone, with this cause.
  void Leave(const Status& failure);

  std::vector<Envelope> TakeOutbox() { return std::exchange(outbox_, {}); }

  Replica& replica() { return replica_; }
  size_t slot() const { return slot_; }
  bool welcomed_by(size_t shard) const { return shards_[shard].welcomed; }
  int64_t checksum_mismatches() const { return checksum_mismatches_; }
  // Without traffic and time, which the client cannot see.
  TrainingMeasures Measures() const;

 private:
  struct ShardView {
    bool welcomed = false;
    Version version;
    int64_t clock = 0;
    bool final = false;
    int64_t unreported_bytes = 0;  // of updates applied since the last Applied
  };

  Client(const Job& job, Replica replica) : job_(&job), replica_(std::move(replica)) {}
  Status Dispatch(int shard, const Message& message);
  Status OnWelcome(int shard, const Welcome& welcome);
  Status OnUpdate(int shard, const Update& update);
  Status OnBlockData(int shard, const BlockData& data);
  Status Accept(const Grant& grant);
  void MendMismatches();
  void GoIdleIfOutOfSamples();
  int64_t Clock() const;
  std::string name() const { return "worker " + hello_.identity.name; }

  const Job* job_;
  Replica replica_;
  Hello hello_;
  int64_t samples_per_epoch_ = 0;
  std::vector<Envelope> outbox_;

  uint64_t run_id_ = 0;
  size_t slot_ = 0;
  std::optional<Plan> plan_;
  std::vector<ShardView> shards_;
  std::set<size_t> mending_;  // blocks asked for again
  int64_t checksum_mismatches_ = 0;

  std::deque<Lease> leases_;
  bool last_grant_ = false;
  std::optional<Lease> current_;
  bool idle_ = false;
  bool ended_ = false;
  TrainingMeasures measures_;
};

}  // namespace weir
