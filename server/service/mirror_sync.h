#pragma once

#include <map>

#include "common/checkpoint/format.h"
#include "server/service/mirror_store.h"

namespace weir {

// Copies files between a job's output folder and its mirror. docs/checkpoints.md describes what the
// mirror holds. Every call blocks.
class MirrorSync {
 public:
  MirrorSync(const Job& job, std::unique_ptr<MirrorStore> store)
      : output_(job.output),
        place_(job.checkpoint.mirror),
        keep_(job.checkpoint.keep),
        store_(std::move(store)) {}

  // For an output without checkpoints. Fetches the newest that can be read, if the mirror has any.
  // Returns whether the mirror also has a final model.
  StatusOr<bool> Restore();

  // Names the run that Upload copies. With `replaces`, an earlier run of the same output is removed
  // from the mirror. Any other run there makes Upload fail.
  void Begin(uint64_t run_id, bool replaces);
  // Copies the newest checkpoint and the models, unless this process has already copied them.
  Status Upload();

 private:
  using Listing = std::map<std::string, int64_t>;
  using Stamp = std::tuple<uint64_t, int64_t, int64_t>;  // a file's inode, size and time

  // A file of the output that the mirror lacks.
  struct Pending {
    std::string path;
    std::string name;  // in the mirror; empty for the newest checkpoint, which gets the next number
    std::vector<RowFile> rows;  // for a checkpoint, the files that it needs
  };

  StatusOr<std::vector<Pending>> FindPending() const;
  Status CheckOwner(const Listing& files);
  Status TakeOver(Listing& files);
  Status Put(const Pending& pending, const std::string& name, Listing& files);
  Status PutRows(const std::string& path, const RowFile& rows, Listing& files);
  // Removes the row files that no checkpoint in the mirror needs.
  Status RemoveUnneededRows(const Listing& files);
  // Fetches those of the checkpoint's row files that the mirror has.
  Status RestoreRows(const CheckpointInfo& info, const Listing& files);
  // Returns false if the file is damaged.
  StatusOr<bool> RestoreCheckpoint(const std::string& name, const Listing& files);

  static std::optional<Stamp> StampOf(const std::string& path);
  // The checkpoints among the files, newest first.
  static std::vector<uint64_t> NumbersOf(const Listing& files);

  std::string output_;
  std::string place_;
  int keep_;
  std::unique_ptr<MirrorStore> store_;
  std::string marker_;  // the file whose name gives the run, and whose content gives its output
  bool replaces_ = false;
  std::map<std::string, Stamp> copied_;                  // by Pending::name
  std::map<std::string, std::vector<RowFile>> rows_of_;  // for checkpoints, by name in the mirror
};

}  // namespace weir
