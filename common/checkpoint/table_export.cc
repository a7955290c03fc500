#include "common/checkpoint/table_export.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>

#include <filesystem>

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/params/model_file.h"

namespace weir {
namespace {

constexpr size_t kTableFileBytes = size_t{64} << 20;

// A module's name may have any character, so the file's metadata has the name as it is.
std::string FileStem(const std::string& table) {
  std::string stem;
  for (const char letter : table) {
    const bool plain = absl::ascii_isalnum(letter) || letter == '_' || letter == '.';
    stem += plain ? std::string(1, letter) : fmt::format("%{:02X}", static_cast<uint8_t>(letter));
  }
  return stem;
}

// Writes the files of one table.
class TableWriter {
 public:
  TableWriter(const TableSpec& table, uint64_t checkpoint, std::string folder)
      : table_(table), folder_(std::move(folder)) {
    AddTable(table, metadata_);
    metadata_["checkpoint"] = fmt::format("{:016x}", checkpoint);
  }

  void Add(const RowHead& row) {
    ids_.append(reinterpret_cast<const char*>(&row), sizeof(row.id));
    rows_.append(reinterpret_cast<const char*>(row.values()), table_.width * sizeof(float));
  }
  bool full() const { return ids_.size() + rows_.size() >= kTableFileBytes; }

  // Returns the file's name.
  StatusOr<std::string> Write(bool last) {
    const std::string name = fmt::format("{}-{:05}.safetensors", FileStem(table_.name), part_);
    metadata_["part"] = std::to_string(part_++);
    metadata_["last"] = last ? "true" : "false";
    const auto count = static_cast<int64_t>(ids_.size() / sizeof(int64_t));
    WEIR_ASSIGN(AtomicFile file, AtomicFile::Create(folder_ + "/" + name));
    WEIR_TRY(file.Append(
        SafetensorsHeader({.tensors = {{"ids", {count}, "I64"}, {"rows", {count, table_.width}}},
                           .metadata = metadata_})));
    for (std::string* bytes : {&ids_, &rows_}) {
      WEIR_TRY(file.Append(*bytes));
      bytes->clear();
    }
    WEIR_TRY(file.Commit());
    return name;
  }

 private:
  const TableSpec& table_;
  std::string folder_;
  Metadata metadata_;
  int part_ = 0;
  std::string ids_;
  std::string rows_;
};

}  // namespace

Status ExportTables(const CheckpointReader& checkpoint, const std::string& folder, bool distinct) {
  WEIR_ASSIGN(const RowReader reader, checkpoint.OpenRows());
  if (std::error_code error; !std::filesystem::create_directories(folder, error) && error)
    return Failed("cannot make {}: {}", folder, error.message());
  std::set<std::string> written;
  for (uint32_t table = 0; table < reader.tables().size(); ++table) {
    TableWriter writer(reader.tables()[table], checkpoint.info().id, folder);
    absl::flat_hash_set<int64_t> seen;
    for (size_t record = reader.records(); record-- > 0;) {
      if (reader.TableOf(record) != table) continue;
      if (writer.full()) {
        WEIR_ASSIGN(const std::string name, writer.Write(/*last=*/false));
        written.insert(name);
      }
      WEIR_TRY(Within(checkpoint.path(), reader.Read(record, [&](const RowHead& row) {
        if (distinct || seen.insert(+row.id).second) writer.Add(row);
      })));
    }
    WEIR_ASSIGN(const std::string name, writer.Write(/*last=*/true));
    written.insert(name);
  }
  RemoveTableFiles(folder, written);
  return OkStatus();
}

}  // namespace weir
