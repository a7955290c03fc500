#include "worker/io/input_file.h"

#include <zip.h>
#include <zlib.h>

#include <array>

#include "common/base/files.h"
#include "common/base/process.h"
#include "common/protocol/ending.h"

namespace weir {

// zlib passes a file that is not gzipped through as it is.
StatusOr<InputFile> InputFile::Open(const std::string& path) {
  gzFile opened = gzopen(path.c_str(), "rbe");
  if (opened == nullptr) return Invalid("{}", SystemError());
  gzbuffer(opened, 1 << 16);
  InputFile input;
  input.file_ = {opened, gzclose};
  WEIR_TRY(input.ReadStart());
  return input;
}

StatusOr<InputFile> InputFile::OpenInArchive(const std::string& path, const std::string& name) {
  zip_t* opened = zip_open(path.c_str(), ZIP_RDONLY, nullptr);
  if (opened == nullptr) return Invalid("its archive cannot be opened");
  const std::shared_ptr<zip_t> archive(opened, zip_discard);
  zip_file_t* member = zip_fopen(opened, name.c_str(), 0);
  if (member == nullptr) return Invalid("{}: {}", name, zip_strerror(opened));
  InputFile input;
  input.member_ = {member, [archive](zip_file_t* file) { zip_fclose(file); }};
  WEIR_TRY(input.ReadStart());
  return input;
}

std::vector<std::string> InputFile::ListArchive(const std::string& path) {
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  std::vector<std::string> names;
  for (int64_t i = 0; archive && i < zip_get_num_entries(archive.get(), 0); ++i) {
    if (const char* name = zip_get_name(archive.get(), i, 0)) names.emplace_back(name);
  }
  return names;
}

Status InputFile::ReadStart() {
  std::array<char, 8> start{};
  WEIR_ASSIGN(const size_t got, Read(start.data(), start.size()));
  start_.assign(start.data(), got);
  return OkStatus();
}

StatusOr<size_t> InputFile::Read(char* out, size_t size) {
  if (LeaveRequested()) return ToldToLeave();
  const size_t kept = start_.copy(out, size, start_read_);
  start_read_ += kept;
  if (member_) {
    const int64_t got = zip_fread(member_.get(), out + kept, size - kept);
    if (got >= 0) return kept + got;
    return Invalid("its archive is damaged: {}", zip_file_strerror(member_.get()));
  }
  const size_t got = gzfread(out + kept, 1, size - kept, file_.get());
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_OK) return kept + got;
  if (error == Z_ERRNO) return Invalid("{}", SystemError());
  return Invalid("its gzip stream is {}", error == Z_BUF_ERROR ? "truncated" : "damaged");
}

}  // namespace weir
