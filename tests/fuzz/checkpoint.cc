// Fuzzes the checkpoint reader. The input is read as it is, and again with its checksums corrected
// so that the fuzzer gets past them. A file that opens and verifies must yield every array that it
// lists.
#include <xxhash.h>

#include <cstring>

#include "common/checkpoint/format.h"
#include "tests/fuzz/target.h"
#include "tests/support/memory_disk.h"

namespace weir {
namespace {

void Read(const std::string& file) {
  const auto disk = std::make_shared<MemoryDisk>();
  disk->Append("file", file).IgnoreError();
  const StatusOr<CheckpointReader> reader = CheckpointReader::Open(disk, "file");
  if (!reader.ok() || !reader->Verify().ok()) return;
  const std::vector<Block> blocks = CutIntoBlocks(reader->info().manifest, 1);
  for (size_t id = 0; id < blocks.size(); ++id) {
    for (const ArrayKind array : reader->info().arrays)
      Require(reader->Read(id, array).value_or("").size() == blocks[id].size * sizeof(float),
              "arrays are whole");
  }
}

// Corrects each record's checksum. It also corrects the length of the description, which is the
// last record.
std::string Sealed(std::string file) {
  constexpr size_t kHead = 24;
  for (size_t at = CheckpointOpening().size(); at + kHead <= file.size();) {
    struct {
      uint32_t kind, index;
      uint64_t bytes, checksum;
    } head{};
    std::memcpy(&head, &file[at], kHead);
    const size_t left = file.size() - at - kHead;
    if (head.kind == 101 || head.bytes > left) head.bytes = left;
    head.checksum =
        XXH3_64bits_withSeed(&file[at + kHead], head.bytes, uint64_t{head.kind} << 32 | head.index);
    std::memcpy(&file[at], &head, kHead);
    at += kHead + head.bytes;
  }
  return file;
}

}  // namespace
}  // namespace weir

void Fuzz(std::string_view input) {
  weir::Read(std::string(input));
  weir::Read(weir::Sealed(std::string(input)));
}
