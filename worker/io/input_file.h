#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "common/base/status.h"

struct gzFile_s;

namespace weir {

// A file or a pipe, gzipped or not, read once from its start. Failures do not name the path.
class InputFile {
 public:
  static StatusOr<InputFile> Open(const std::string& path);

  // Its first few bytes, which Read still returns.
  std::string_view start() const { return start_; }

  // Returns fewer than `size` only at the end. Fails if the process has been told to leave.
  StatusOr<size_t> Read(char* out, size_t size);

 private:
  std::shared_ptr<gzFile_s> file_;
  std::string start_;
  size_t start_read_ = 0;
};

}  // namespace weir
