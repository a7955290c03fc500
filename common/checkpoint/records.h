// Checkpoint files and row files are both an opening followed by checksummed records.
#pragma once

#include <string>

#include "common/base/disk.h"

namespace weir {

struct RecordHeader {
  uint32_t kind;
  uint32_t index;
  uint64_t bytes;
  uint64_t checksum;
};

// A record in a file. `offset` is that of its data.
struct Record {
  RecordHeader header;
  uint64_t offset;

  uint64_t end() const { return offset + header.bytes; }
};

// The bytes that come before the data of a record.
std::string HeaderFor(uint32_t kind, size_t index, std::string_view data);

// Reads the header at `offset`.
StatusOr<Record> FindRecord(Disk& disk, const std::string& name, uint64_t offset);
// Reads the record's data, and checks its checksum.
StatusOr<std::string> ReadRecord(Disk& disk, const std::string& name, const Record& record);

}  // namespace weir
