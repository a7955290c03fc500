// A folder of numbered checkpoint files.
#pragma once

#include <condition_variable>
#include <mutex>

#include "common/base/serial_executor.h"
#include "common/checkpoint/format.h"

namespace weir {

// Newest first.
StatusOr<std::vector<std::string>> CheckpointNames(Disk& disk);

struct NewestCheckpoint {
  std::optional<CheckpointReader> reader;
  std::vector<std::string> damaged;     // the names of newer files
  std::vector<std::string> complaints;  // "PATH is damaged: CAUSE", for each of them
};

// The newest file that opens and, with `verify`, reads to its end. Fails at a file that may not be
// opened or is from a later Weir.
StatusOr<NewestCheckpoint> FindNewest(const std::shared_ptr<Disk>& disk, bool verify);

// Writes one file at a time, under another name, synced, then renamed; only then do old ones go.
// Only Await waits for the disk, unless the executor does.
class CheckpointStore {
 public:
  CheckpointStore(std::shared_ptr<Disk> disk, int keep, Executor executor);

  const std::shared_ptr<Disk>& disk() const { return state_->disk; }

  // Abandons a file that was begun before.
  void Begin();
  void Append(BlockData data);
  void Commit(CheckpointInfo info);

  // The calls that the executor has not finished.
  size_t queued() const;
  // Returns false if more than that many are still queued after `seconds`.
  bool Await(size_t most_queued, double seconds) const;
  // Once the commit of that id has ended: the path, or why nothing was written.
  std::optional<StatusOr<std::string>> Result(uint64_t id) const;

  // Renames a damaged file, so that it does not count among those kept.
  void SetAside(const std::string& name);

 private:
  struct State {
    std::shared_ptr<Disk> disk;
    int keep = 0;
    Status failure;  // of the file being written; the executor's own

    std::mutex mutex;
    std::condition_variable task_finished;
    size_t queued = 0;
    uint64_t id = 0;
    StatusOr<std::string> result;
  };

  void Run(std::function<void(State&)> task);
  static void Write(State& state, std::string_view bytes);
  static StatusOr<std::string> Publish(State& state);

  std::shared_ptr<State> state_;
  Executor executor_;
};

}  // namespace weir
