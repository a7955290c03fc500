#pragma once

#include <optional>

#include "common/base/encoding.h"
#include "worker/io/input_file.h"
#include "worker/table/cells.h"

namespace weir {

inline constexpr size_t kMaxRowBytes = size_t{64} << 20;

struct Chunk {
  std::string text;
  std::vector<Record> records;  // within `text`
  std::vector<size_t> hollow;   // as from SplitRecords
};

// A table's text, in chunks of whole records. It is UTF-8, except that a file of single bytes with
// no `encoding` stays as it is.
class TextFile {
 public:
  static StatusOr<TextFile> Open(InputFile input, const std::string& encoding, int64_t skip_lines);

  // Until Next is called: the start of the text, with several rows if there are that many.
  std::string_view head() const { return pending_; }
  int64_t line() const { return line_; }
  char line_end() const { return line_end_; }
  bool is_whole() const { return ended_; }
  // Passes over that much of the head.
  void Skip(size_t bytes);

  // Leaves the chunk without records only at the end of the file.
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
  int64_t line_ = 1;  // of `pending_`
  char line_end_ = '\n';
  bool ended_ = false;
};

}  // namespace weir
