#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

struct gzFile_s;
struct zip_file;

namespace weir {

// Reads a file or a pipe once from its start, and decompresses it if it is gzipped. Errors do not
// name the path, so the caller should add it.
class InputFile {
 public:
  static StatusOr<InputFile> Open(const std::string& path);

  // For a zip archive, such as an .npz file. ListArchive returns no names if the file is not one.
  static StatusOr<InputFile> OpenInArchive(const std::string& path, const std::string& name);
  static std::vector<std::string> ListArchive(const std::string& path);

  // The first few bytes, for recognising the format. Read still returns them.
  std::string_view start() const { return start_; }

  // Returns the number of bytes read, which is less than `size` only at the end of the file. Fails
  // if the process has received SIGTERM or SIGINT.
  StatusOr<size_t> Read(char* out, size_t size);

 private:
  Status ReadStart();

  std::shared_ptr<gzFile_s> file_;  // exactly one of these two is set
  std::shared_ptr<zip_file> member_;
  std::string start_;
  size_t start_read_ = 0;
};

}  // namespace weir
