#pragma once

#include "server/coordinator/checkpoint_fetch.h"
#include "server/coordinator/sample_policy.h"

namespace weir {

// Takes the job's checkpoints, one at a time. A checkpoint begins with a barrier, which the
// coordinator puts in the membership. Each shard then keeps a copy of its state, and a
// CheckpointFetch moves the copies to the disk.
class Checkpointer {
 public:
  struct Result {
    Barrier barrier;
    StatusOr<std::string> path;  // as for JobControl::RecordCheckpoint
  };

  // `context` must outlive the checkpointer.
  explicit Checkpointer(CoordinatorContext& context) : context_(context) {}

  // Whether the weights have changed since the last checkpoint began.
  bool unsaved() const { return unsaved_; }
  void set_unsaved(bool unsaved) { unsaved_ = unsaved; }

  // Whether a checkpoint is under way.
  bool active() const { return fetch_.has_value(); }
  // That checkpoint's barrier, or one with id 0.
  Barrier barrier() const { return fetch_ ? fetch_->barrier() : Barrier(); }

  // Begins a checkpoint, in place of any that is under way.
  void Start(const Barrier& barrier, const SamplePolicy& samples, double now);
  // Call when a generation begins.
  void Reset() {
    fetch_.reset();
    saved_tables_ = {};
  }
  // Cancels a checkpoint that still needs a shard which has gone. The next one is then due at once.
  void CancelIfShardLost(double now);

  void OnShardState(int shard, PeerId peer, const ShardState& state);
  // `data` is a BlockData or a RowData.
  void OnData(int shard, const auto& data) {
    if (fetch_ && fetch_->OnData(shard, data)) disk_silence_.Reset();
  }

  // Fetches more. Returns the result once, when the checkpoint is written or has failed.
  // `ending` is whether the job is about to end.
  std::optional<Result> Advance(const SamplePolicy& samples, bool ending);

  // Asks for a checkpoint that begins after this call, for `weir export`. TakeSnapshot returns its
  // file's name once. The name is empty if the job stands still and so cannot take one.
  void RequestSnapshot() { snapshot_wanted_ = unsaved_ = true; }
  bool snapshot_wanted() const { return snapshot_wanted_ || takes_snapshot_; }
  std::optional<StatusOr<std::string>> TakeSnapshot() {
    return std::exchange(snapshot_, std::nullopt);
  }
  // Call for each read of that file. Rotation spares it until it has not been read for a while.
  void HoldSnapshot(const std::string& name);

  // Lets shards go that got SIGTERM, after one checkpoint in case all other daemons are going too.
  // `samples` is null while the job cannot take a checkpoint. While `job_pausing`, shards stay.
  void AdvanceLeavingShards(const SamplePolicy* samples, bool job_pausing, double now);

  // Call several times a second.
  void Tick(double now);

 private:
  CoordinatorContext& context_;
  std::optional<CheckpointFetch> fetch_;
  SavedTables saved_tables_;  // of the last checkpoint, if it succeeded and was of this generation
  bool unsaved_ = false;
  bool saved_for_leaving_ = false;
  WaitTimer disk_silence_;

  bool snapshot_wanted_ = false;
  bool takes_snapshot_ = false;  // the checkpoint under way began after a request
  std::optional<StatusOr<std::string>> snapshot_;
  std::map<std::string, WaitTimer> held_;  // the time since each snapshot was last read
};

}  // namespace weir
