// Text in the encodings that people's files have. Everything inside Weir is UTF-8.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "common/base/status.h"

namespace weir {

// Converts a stream of text, piece by piece.
class Recoder {
 public:
  // The names are iconv's.
  static StatusOr<Recoder> Open(const std::string& from, const char* to = "UTF-8");

  // Moves what `in` has to the end of `out`, except a character that is cut short. Returns false at
  // bytes that the encoding does not have.
  bool Convert(std::string& in, std::string& out);

 private:
  std::shared_ptr<void> converter_;
};

// `text` itself if it is UTF-8; otherwise it is read as Windows-1252.
std::string ToUtf8(std::string_view text);

// Without the spaces, tabs, line ends and no-break spaces around it.
std::string_view Trim(std::string_view text);

// The same for two names that differ only in letter case, spaces and underscores.
std::string FoldName(std::string_view name);

}  // namespace weir
