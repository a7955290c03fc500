#include "common/checkpoint/records.h"

#include <xxhash.h>

#include <cstring>

namespace weir {
namespace {

constexpr uint64_t kMaxRecordBytes = uint64_t{128} << 20;

uint64_t ChecksumOfRecord(uint32_t kind, uint32_t index, std::string_view data) {
  return XXH3_64bits_withSeed(data.data(), data.size(), uint64_t{kind} << 32 | index);
}

}  // namespace

std::string HeaderFor(uint32_t kind, size_t index, std::string_view data) {
  const auto at = static_cast<uint32_t>(index);
  const RecordHeader header{kind, at, data.size(), ChecksumOfRecord(kind, at, data)};
  return {reinterpret_cast<const char*>(&header), sizeof(header)};
}

StatusOr<Record> FindRecord(Disk& disk, const std::string& name, uint64_t offset) {
  WEIR_ASSIGN(const std::string bytes, disk.Read(name, offset, sizeof(RecordHeader)));
  if (bytes.size() < sizeof(RecordHeader)) return Failed("it is cut short");
  Record record{.offset = offset + sizeof(RecordHeader)};
  std::memcpy(&record.header, bytes.data(), sizeof(RecordHeader));
  if (record.header.bytes > kMaxRecordBytes)
    return Failed("the record at byte {} is malformed", offset);
  return record;
}

StatusOr<std::string> ReadRecord(Disk& disk, const std::string& name, const Record& record) {
  const RecordHeader& header = record.header;
  WEIR_ASSIGN(std::string data, disk.Read(name, record.offset, header.bytes));
  if (data.size() < header.bytes) return Failed("it is cut short");
  if (ChecksumOfRecord(header.kind, header.index, data) != header.checksum)
    return Failed("the data at byte {} does not match its checksum", record.offset);
  return data;
}

}  // namespace weir
