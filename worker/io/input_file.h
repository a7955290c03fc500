#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "common/base/status.h"

struct gzFile_s;

namespace weir {

// Reads a file or a pipe once from its start, and decompresses it if it is gzipped. Errors do not
// name the path, so the caller should add it.
class InputFile {
 public:
  static StatusOr<InputFile> Open(const std::string& path);

  // The first few bytes, for recognising the format. Read still returns them.
  std::string_view start() const { return start_; }

  // Returns the number of bytes read, which is less than `size` only at the end of the file. Fails
  // if the process has received SIGTERM or SIGINT.
  StatusOr<size_t> Read(char* out, size_t size);

 private:
  std::shared_ptr<gzFile_s> file_;
  std::string start_;
  size_t start_read_ = 0;
};

}  // namespace weir
