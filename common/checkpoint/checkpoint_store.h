// A folder of numbered checkpoint files.
#pragma once

#include <condition_variable>
#include <mutex>

#include "common/base/serial_executor.h"
#include "common/checkpoint/format.h"

namespace weir {

// Converts between a checkpoint's number and its file's name. A name that is not a checkpoint's has
// the number 0.
std::string CheckpointName(uint64_t number);
uint64_t CheckpointNumber(const std::string& name);

// Returns the names of the checkpoint files in the folder, newest first.
StatusOr<std::vector<std::string>> CheckpointNames(Disk& disk);

struct NewestCheckpoint {
  // `reader` is empty if the folder has no usable checkpoint.
  std::optional<CheckpointReader> reader;
  std::vector<std::string> damaged;         // the names of the damaged files that were skipped
  std::vector<std::string> damage_reasons;  // "PATH is damaged: CAUSE", for each of them
};

// Finds the newest checkpoint that opens and, with `verify`, passes all its checksums. It skips
// damaged files. It fails as bad input if it meets a file that it is not allowed to open, or one
// from a later version of Weir.
StatusOr<NewestCheckpoint> FindNewest(const std::shared_ptr<Disk>& disk, bool verify);

// Writes checkpoints, one at a time: call Begin, then Append for each array of each block, then
// Commit. The file is written under a temporary name, synced and renamed. Only after that are old
// checkpoints removed, so that the newest `keep` remain, and then the row files that none needs.
//
// All disk work is given to the executor. If the executor has its own thread, Await is the only
// method that waits for the disk.
class CheckpointStore {
 public:
  CheckpointStore(std::shared_ptr<Disk> disk, int keep, Executor executor);

  const std::shared_ptr<Disk>& disk() const { return state_->disk; }

  // Starts a new file. A file that was begun but not committed is discarded.
  void Begin(bool with_tables = false);
  void Append(BlockData data);
  // Adds to the checkpoint's own row file, which must be the last of those that Commit is given.
  void AppendRows(std::string bytes);
  // The files in `spared` stay, even if they are not among the newest.
  void Commit(CheckpointInfo info, std::vector<std::string> spared = {});

  // Returns the number of calls that the executor has not finished.
  size_t queued() const;
  // Waits until at most `most_queued` calls are unfinished. Returns false if `seconds` pass first.
  bool Await(size_t most_queued, double seconds) const;
  // Returns the new file's path, or the reason why it was not written, if the commit that finished
  // last had this id. Otherwise returns nothing.
  std::optional<StatusOr<std::string>> Result(uint64_t id) const;

  // Renames a damaged file to NAME.damaged, so that it does not count as one of the kept files.
  void MarkDamaged(const std::string& name);

 private:
  // Tasks share ownership of this state, because they may outlive the store.
  struct State {
    std::shared_ptr<Disk> disk;
    int keep = 0;
    // Only the executor's tasks use these two.
    Status failure;  // the current file's first failure
    bool with_tables = false;

    // The mutex guards the members below it.
    std::mutex mutex;
    std::condition_variable task_finished;
    size_t queued = 0;
    uint64_t id = 0;
    StatusOr<std::string> result;
  };

  void Run(std::function<void(State&)> task);
  static void Write(State& state, const char* file, std::string_view bytes);
  static void RemovePartial(State& state);
  static Status PublishRows(Disk& disk, const std::vector<RowFile>& files);
  static void RemoveUnneededRows(const std::shared_ptr<Disk>& disk);
  static StatusOr<std::string> Publish(State& state, const std::vector<std::string>& spared);

  std::shared_ptr<State> state_;
  Executor executor_;
};

}  // namespace weir
