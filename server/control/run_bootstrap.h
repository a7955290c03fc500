#pragma once

#include "common/checkpoint/checkpoint_store.h"
#include "common/protocol/outbox.h"
#include "server/control/id_generator.h"

namespace weir {

// Early stopping's best weights, on disk.
struct KeptModel {
  uint64_t run_id = 0;
  Evaluation evaluation;
};

// What shard 0 finds in `output`.
struct OutputState {
  CheckpointStore* checkpoints = nullptr;    // null: no checkpoints are read or written
  std::optional<CheckpointInfo> checkpoint;  // the newest
  bool restart = false;                      // the user wants it all replaced
  bool interrupted = false;                  // a job has trained here and did not end
  bool survivors = false;                    // the daemons of its run may still be alive
  std::optional<KeptModel> best;
};

// Where the coordinator's run comes from: the daemons that outlived the last coordinator, else the
// newest checkpoint, else the seed.
class RunBootstrap {
 public:
  // `job`, `ids` and `outbox` must outlive the founder.
  RunBootstrap(const Job& job, OutputState output_state, IdGenerator& ids, Outbox& outbox);

  // Fails with the reason to refuse the caller. The first worker's manifest is registered, until
  // one comes from a worker of a live run. Returns whether that has just changed it.
  StatusOr<bool> CheckCaller(const Hello& hello);
  // Whether the manifest is known to be the run's, or nothing has been trained.
  bool knows_model() const { return confirmed_ || !trained_; }
  // Whether a caller that is refused shows that this process is the one that does not fit.
  bool MustYieldTo(const Hello& hello) const;
  // No worker is left before the start: one with the wrong data leaves no trace.
  void ForgetManifest();

  // Takes in what a caller remembers.
  void Learn(const Hello& hello);
  void NoteTraining() { trained_ = true; }

  void NoteSaved(const CheckpointInfo& info);
  // Each shard's number in the newest checkpoint, if that is of the charter's era.
  std::vector<uint64_t> saved() const;

  // Whether callers remember a later era than the charter's, and no older than the newest
  // checkpoint's. Adopt then makes it the charter's.
  bool heard_of_run() const;
  void Adopt();
  // Begins a new era at the newest checkpoint or, if nothing has been trained, at the seed. Returns
  // false if it can do neither.
  StatusOr<bool> StartGeneration(uint64_t highest_term, double now);

  // Its era is 0 until one of those two.
  const RunInfo& run_info() const { return run_info_; }
  const RecoveryState& recovery_state() const { return recovery_state_; }
  const OutputState& output_state() const { return output_state_; }
  // Whether the files in `output` belong to the charter's run.
  bool continues() const { return continues_; }

  // Answers a shard that restores the checkpoint.
  StatusOr<BlockData> Read(const Fetch& fetch) const;

 private:
  StatusOr<std::optional<CheckpointReader>> OpenCheckpoint();

  const Job& job_;
  OutputState output_state_;
  IdGenerator& ids_;
  Outbox& outbox_;
  RunInfo run_info_;
  RecoveryState recovery_state_;
  uint64_t saved_generation_ = 0;
  std::vector<uint64_t> saved_;
  bool confirmed_ = false;  // the manifest, by a checkpoint or a worker of the run
  bool trained_ = false;
  bool continues_ = false;
  std::optional<CheckpointReader> reader_;
};

}  // namespace weir
