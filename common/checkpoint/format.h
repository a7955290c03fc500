// The file of a checkpoint, or of a worker's state. docs/checkpoints.md gives the format.
#pragma once

#include <map>

#include "common/base/disk.h"
#include "common/protocol/messages.h"

namespace weir {

struct CheckpointInfo {
  uint64_t id = 0;  // shared by the coordinator's file and the workers'
  uint64_t run_id = 0;
  uint64_t generation = 0;
  std::vector<uint64_t> numbers;  // of each shard's version

  int64_t position = 0;  // every sample before it is in the weights or the residuals
  int64_t slot = 0;      // of a worker
  std::string optimizer;
  int64_t optimizer_steps = 0;
  Totals totals;
  Progress progress;              // of a job of scripts
  std::vector<ArrayKind> arrays;  // that the file has for every block
  Manifest manifest;
};

// Optimizer state only serves a job with the same text here.
std::string OptimizerKind(const Job& job);

// A file is its opening, then one record for each array of each block, then its closing.
std::string CheckpointOpening();
std::string RecordHead(const BlockData& data);  // the payload follows it
std::string CheckpointClosing(const CheckpointInfo& info);

// Failures say what is wrong with the file, without its name. Bad input is a format from a later
// Weir, or a file that may not be opened; every other failure is damage.
class CheckpointReader {
 public:
  // Checks the structure and the description, but reads no array.
  static StatusOr<CheckpointReader> Open(std::shared_ptr<Disk> disk, std::string name);

  const CheckpointInfo& info() const { return info_; }
  const std::string& name() const { return name_; }
  std::string path() const { return disk_->PathOf(name_); }

  // Empty for an array that the file does not have.
  StatusOr<std::string> Read(size_t block, ArrayKind array) const;
  // Reads everything.
  Status Verify() const;

 private:
  using Key = std::pair<uint32_t, uint32_t>;  // kind and index
  struct Record {
    uint64_t offset;
    uint64_t bytes;
    uint64_t checksum;
  };

  Status Scan();
  Status ReadInfo();
  Status CheckComplete() const;
  StatusOr<std::string> ReadRecord(Key key) const;

  std::shared_ptr<Disk> disk_;
  std::string name_;
  std::map<Key, Record> records_;
  CheckpointInfo info_;
};

}  // namespace weir
