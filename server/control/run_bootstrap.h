#pragma once

#include "common/checkpoint/checkpoint_store.h"
#include "common/protocol/outbox.h"
#include "server/control/id_generator.h"

namespace weir {

// Describes the best weights that early stopping has written to disk.
struct KeptModel {
  uint64_t run_id = 0;
  Evaluation evaluation;
};

// What shard 0 finds in `output`.
struct OutputState {
  CheckpointStore* checkpoints = nullptr;    // null: no checkpoints are read or written
  std::optional<CheckpointInfo> checkpoint;  // the newest one
  std::string checkpoint_name;
  // Why checkpoint.mirror could not be read, when this folder has no checkpoint.
  Status mirror_failure;
  bool rewound = false;      // --resume-from has made its checkpoint the newest
  bool restart = false;      // --restart was given, so all of this is to be replaced
  bool interrupted = false;  // a job has trained here and did not end
  bool finished = false;     // the job that trained here has finished
  bool survivors = false;    // the daemons of its run may still be alive
  std::optional<KeptModel> best;
};

// Decides where a new coordinator continues from. It prefers the state of daemons that outlived the
// previous coordinator, then the newest checkpoint, then a new run from the seed. It also holds the
// run's manifest and checks callers against it. StartGeneration and Read block on the disk.
class RunBootstrap {
 public:
  // `job`, `ids` and `outbox` must outlive this object.
  RunBootstrap(const Job& job, OutputState output_state, IdGenerator& ids, Outbox& outbox);

  // Fails with the reason to refuse the caller. The first worker's manifest becomes the run's, but
  // one from a worker of a running job replaces it. Returns whether this call has replaced it.
  StatusOr<bool> CheckCaller(const Hello& hello);
  // Whether the manifest is known to be the run's, or nothing has been trained.
  bool knows_model() const { return confirmed_ || !trained_; }
  // Whether a refused caller holds the state of a real run. It is then this process that has the
  // wrong job, and it should exit.
  bool MustYieldTo(const Hello& hello) const;
  // Call when the last worker leaves. Before the start, this drops the manifest, so that a worker
  // with the wrong data does not lock out the right ones.
  void ForgetManifest();

  // Merges the caller's RecoveryState into what is known of the run.
  void Learn(const Hello& hello);
  void NoteTraining() { trained_ = true; }

  void NoteSaved(const CheckpointInfo& info, const std::string& name);
  // The run's newest checkpoint, with the members of the same names from its CheckpointInfo.
  struct Newest {
    std::string name;
    bool suspect = false;
    std::string healthy;
  };
  const std::optional<Newest>& newest() const { return newest_; }
  // Each shard's update number in the newest checkpoint, if that is of the present generation.
  std::vector<uint64_t> saved() const;

  // Whether callers remember a generation that is later than run_info()'s and not older than the
  // newest checkpoint's. Adopt then continues that generation.
  bool heard_of_run() const;
  void Adopt();
  // Begins a new generation at the newest checkpoint or, if nothing has been trained, at the seed.
  // Returns false if it can do neither.
  StatusOr<bool> StartGeneration(uint64_t highest_term, double now);

  // Its generation is 0 until Adopt or StartGeneration has set it.
  const RunInfo& run_info() const { return run_info_; }
  const RecoveryState& recovery_state() const { return recovery_state_; }
  const OutputState& output_state() const { return output_state_; }
  // The registered state in the checkpoint from which the generation began, if any.
  std::string saved_script_state() const { return reader_ ? reader_->info().script_state : ""; }
  // Whether the files in `output` belong to this run.
  bool continues() const { return continues_; }

  // Answers a shard that restores the checkpoint.
  StatusOr<BlockData> Read(const Fetch& fetch) const;
  StatusOr<RowData> Read(const RowFetch& fetch, int shard) const;
  bool has_tables() const { return run_info_.manifest && HasTables(run_info_.manifest->metadata); }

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
  std::optional<Newest> newest_;
  bool confirmed_ = false;  // a checkpoint or a worker of the run has confirmed the manifest
  bool trained_ = false;
  bool continues_ = false;
  std::optional<CheckpointReader> reader_;
  std::optional<RowReader> row_reader_;  // of the same checkpoint
};

}  // namespace weir
