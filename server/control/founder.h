#pragma once

#include "common/checkpoint/shelf.h"
#include "server/control/outbox.h"
#include "server/control/terms.h"

namespace weir {

// Early stopping's best weights, on disk.
struct KeptModel {
  uint64_t run_id = 0;
  Evaluation evaluation;
};

// What shard 0 finds in `output`.
struct Past {
  Shelf* shelf = nullptr;                    // null: no checkpoints are read or written
  std::optional<CheckpointInfo> checkpoint;  // the newest
  bool restart = false;                      // the user wants it all replaced
  bool interrupted = false;                  // a job has trained here and did not end
  bool survivors = false;                    // the daemons of its run may still be alive
  std::optional<KeptModel> best;
};

// Where the coordinator's run comes from: the daemons that outlived the last coordinator, else the
// newest checkpoint, else the seed.
class Founder {
 public:
  // `job`, `terms` and `outbox` must outlive the founder.
  Founder(const Job& job, Past past, Terms& terms, Outbox& outbox);

  // Fails with the reason to refuse the caller. The first worker's manifest is registered, until
  // one comes from a worker of a live run. Returns whether that has just changed it.
  StatusOr<bool> Vet(const Hello& hello);
  // Whether the manifest is known to be the run's, or nothing has been trained.
  bool knows_model() const { return vouched_ || !trained_; }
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
  StatusOr<bool> Found(uint64_t highest_term, double now);

  // Its era is 0 until one of those two.
  const Charter& charter() const { return charter_; }
  const Memory& memory() const { return memory_; }
  const Past& past() const { return past_; }
  // Whether the files in `output` belong to the charter's run.
  bool continues() const { return continues_; }

  // Answers a shard that restores the checkpoint.
  StatusOr<BlockData> Read(const Fetch& fetch) const;

 private:
  StatusOr<std::optional<CheckpointReader>> OpenCheckpoint();

  const Job& job_;
  Past past_;
  Terms& terms_;
  Outbox& outbox_;
  Charter charter_;
  Memory memory_;
  uint64_t saved_era_ = 0;
  std::vector<uint64_t> saved_;
  bool vouched_ = false;  // the manifest, by a checkpoint or a worker of the run
  bool trained_ = false;
  bool continues_ = false;
  std::optional<CheckpointReader> reader_;
};

}  // namespace weir
