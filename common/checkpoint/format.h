// Writes and reads the file format of checkpoints, which a worker's saved state also uses.
// docs/checkpoints.md describes the format.
#pragma once

#include <map>

#include "common/checkpoint/row_files.h"
#include "common/protocol/messages.h"

namespace weir {

// Everything that a checkpoint holds besides the blocks' arrays.
struct CheckpointInfo {
  uint64_t id = 0;  // the same in the coordinator's file and in the workers' files
  uint64_t run_id = 0;
  uint64_t generation = 0;
  std::vector<uint64_t> numbers;  // the version number of each shard

  int64_t position = 0;  // all samples before this one are in the weights or the residuals
  int64_t slot = 0;      // the worker's slot, in a worker's file
  std::string optimizer;
  int64_t optimizer_steps = 0;
  Totals totals;
  Progress progress;              // used only by script jobs
  std::string script_state;       // ScriptNotes::state, if a script has sent any
  bool suspect = false;           // the training loss was well above its best
  std::string healthy;            // the file of an earlier checkpoint that is known to be good
  std::vector<ArrayKind> arrays;  // the arrays that the file holds for every block
  Manifest manifest;
  // In a worker's file, the state of its TurnClock and of its NoiseGain, if the job uses them.
  std::optional<int64_t> turn_step;
  std::string noise_gain;
  SavedTables tables;
};

// Describes the job's optimizer for CheckpointInfo::optimizer. A job can use a checkpoint's
// optimizer state only if this text is the same for both.
std::string OptimizerKind(const Job& job);

// These three functions return the bytes of a file. A file is the opening, then one record for each
// array of each block, then the closing. A record is its head followed by the data's payload.
std::string CheckpointOpening(bool with_tables = false);
std::string RecordHead(const BlockData& data);
std::string CheckpointClosing(const CheckpointInfo& info);

// Reads one checkpoint file. A failure says what is wrong with the file, but does not name it. The
// failure is bad input if the file is from a later version of Weir or may not be opened. Every
// other failure means that the file is damaged.
class CheckpointReader {
 public:
  // Reads the description and checks that every block is present. It reads none of the arrays.
  static StatusOr<CheckpointReader> Open(std::shared_ptr<Disk> disk, std::string name);

  const CheckpointInfo& info() const { return info_; }
  const std::string& name() const { return name_; }
  std::string path() const { return disk_->PathOf(name_); }

  // Returns one array of a block as float32 bytes, after checking its checksum. Returns an empty
  // string for a kind of array that the file does not hold.
  StatusOr<std::string> Read(size_t block, ArrayKind array) const;
  StatusOr<RowReader> OpenRows() const {
    return RowReader::Open(disk_, info_.tables, info_.manifest.metadata);
  }
  // Reads every record, those of its row files too, and checks its checksum.
  Status Verify() const;

 private:
  using Key = std::pair<uint32_t, uint32_t>;  // a record's kind and index

  Status Scan();
  Status ReadInfo();
  Status CheckComplete() const;
  Status CheckTables() const;
  StatusOr<std::string> ReadByKey(Key key) const;

  std::shared_ptr<Disk> disk_;
  std::string name_;
  std::map<Key, Record> records_;
  CheckpointInfo info_;
};

}  // namespace weir
