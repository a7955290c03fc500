// Converts and normalizes the text of users' files. All text inside Weir is UTF-8.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "common/base/status.h"

namespace weir {

// Converts a stream of text from one encoding to another, piece by piece.
class Recoder {
 public:
  // `from` and `to` are iconv's names of encodings. Fails as bad input for an unknown name.
  static StatusOr<Recoder> Open(const std::string& from, const char* to = "UTF-8");

  // Converts `in`, appends the result to `out`, and removes the converted bytes from `in`. An
  // incomplete last character stays in `in` for the next call. Returns false if it meets bytes that
  // are not valid in the source encoding.
  bool Convert(std::string& in, std::string& out);

 private:
  std::shared_ptr<void> converter_;
};

// Returns `text` unchanged if it is valid UTF-8, and otherwise converts it from Windows-1252.
std::string ToUtf8(std::string_view text);

// Returns `text` without leading and trailing spaces, tabs, line ends and no-break spaces.
std::string_view Trim(std::string_view text);

// Returns UTF-8 text in Unicode's composed form, NFC.
std::string ToComposed(const std::string& text);

// Returns a key for comparing names. Two names have the same key if they differ only in letter
// case, spaces and underscores.
std::string FoldName(std::string_view name);

}  // namespace weir
