#pragma once

#include <optional>

#include "common/base/encoding.h"
#include "worker/io/input_file.h"
#include "worker/table/cells.h"

namespace weir {

inline constexpr size_t kMaxRowBytes = size_t{64} << 20;

// Consecutive complete records of a table.
struct Chunk {
  std::string text;
  std::vector<TextRecord> records;  // these point into `text`
  std::vector<size_t> empty_rows;   // see SplitRecords
};

// Reads a table's text in chunks of complete records. The text is converted to UTF-8, except that a
// single-byte file with no `encoding` is passed on unchanged.
class TextFile {
 public:
  static StatusOr<TextFile> Open(InputFile input, const std::string& encoding, int64_t skip_lines);

  // The start of the unread text, which includes several rows if the file has that many. Use it
  // only before the first call of Next.
  std::string_view head() const { return pending_; }
  int64_t line() const { return line_; }
  char line_end() const { return line_end_; }
  // Whether the whole file has already been read into memory.
  bool is_whole() const { return ended_; }
  // Discards the first `bytes` of the head.
  void Skip(size_t bytes);

  // Replaces `chunk` with the next records. It has none only at the end of the file.
  Status Next(char delimiter, Chunk& chunk);

 private:
  explicit TextFile(InputFile input) : input_(std::move(input)) {}
  Status ReadMore(std::string& text);
  Status ReadHead();

  InputFile input_;
  std::optional<Recoder> recoder_;
  std::string encoding_;
  std::string undecoded_;
  std::string pending_;
  int64_t line_ = 1;  // the line on which `pending_` begins
  char line_end_ = '\n';
  bool ended_ = false;
};

}  // namespace weir
