#include "worker/io/input_file.h"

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
  std::array<char, 8> start{};
  WEIR_ASSIGN(const size_t got, input.Read(start.data(), start.size()));
  input.start_.assign(start.data(), got);
  return input;
}

StatusOr<size_t> InputFile::Read(char* out, size_t size) {
  if (LeaveRequested()) return ToldToLeave();
  const size_t kept = start_.copy(out, size, start_read_);
  start_read_ += kept;
  const size_t got = gzfread(out + kept, 1, size - kept, file_.get());
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_OK) return kept + got;
  if (error == Z_ERRNO) return Invalid("{}", SystemError());
  return Invalid("its gzip stream is {}", error == Z_BUF_ERROR ? "truncated" : "damaged");
}

}  // namespace weir
