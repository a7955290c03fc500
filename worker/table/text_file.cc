#include "worker/table/text_file.h"

#include <algorithm>

namespace weir {
namespace {

using namespace std::string_view_literals;

constexpr size_t kChunkBytes = size_t{1} << 20;  // a chunk and its values fit in a core's cache
constexpr size_t kTitleBytes = size_t{64} << 10;
constexpr int kHeadRows = 3;

// Detects UTF-16 and UTF-32 by a byte-order mark, and UTF-16 also by the zero bytes of its ASCII
// characters. Returns "" for any other encoding.
std::string EncodingOf(std::string_view start) {
  if (start.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (start.starts_with("\xff\xfe")) return "UTF-16LE";
  if (start.starts_with("\xfe\xff")) return "UTF-16BE";
  if (start.size() < 4) return "";
  if (start[0] != 0 && start[1] == 0 && start[3] == 0) return "UTF-16LE";
  return start[0] == 0 && start[1] != 0 && start[2] == 0 ? "UTF-16BE" : "";
}

Status RefuseOtherFormats(std::string_view start) {
  if (start.starts_with("PK\x03\x04")) {
    return Invalid(
        "a workbook, a zip archive or a damaged .npz; save a table as CSV, or arrays with "
        "numpy.savez");
  }
  if (start.starts_with("\xd0\xcf\x11\xe0")) return Invalid("an Excel workbook; save it as CSV");
  if (start.starts_with("PAR1\x15")) return Invalid("a Parquet file; save it as CSV");
  for (const std::string_view magic : {"BZh91AY"sv, "\xfd\x37zXZ"sv, "\x28\xb5\x2f\xfd"sv}) {
    if (start.starts_with(magic)) return Invalid("it is compressed, and not with gzip");
  }
  return start.empty() ? Invalid("it is empty") : OkStatus();
}

char LineEndOf(std::string_view text) {
  if (text.find('\r') == std::string_view::npos) return '\n';
  int64_t lone_returns = 0;
  for (size_t at = 1; at < text.size(); ++at)
    lone_returns += text[at - 1] == '\r' && text[at] != '\r' && text[at] != '\n' ? 1 : 0;
  return lone_returns > std::ranges::count(text, '\n') ? '\r' : '\n';
}

Status TooLong(int64_t line, bool quoted) {
  return Invalid("line {}: the row is longer than the limit of {} MiB{}", line, kMaxRowBytes >> 20,
                 quoted ? ", or a quote in it is never closed" : "");
}

}  // namespace

StatusOr<TextFile> TextFile::Open(InputFile input, const std::string& encoding,
                                  int64_t skip_lines) {
  WEIR_TRY(RefuseOtherFormats(input.start()));
  const std::string evident = EncodingOf(input.start());
  const bool marked_utf8 = input.start().starts_with("\xef\xbb\xbf");
  TextFile file(std::move(input));
  file.encoding_ = marked_utf8 || !evident.empty() ? evident : encoding;
  if (!file.encoding_.empty()) {
    WEIR_ASSIGN(file.recoder_, Recoder::Open(file.encoding_));
  }
  WEIR_TRY(file.ReadHead());
  if (file.pending_.starts_with("\xef\xbb\xbf")) file.pending_.erase(0, 3);
  if (file.head().substr(0, kTitleBytes).find('\0') != std::string_view::npos)
    return Invalid("not a table, an IDX or a .npy file");
  while (file.line_ <= skip_lines && !file.pending_.empty()) {
    size_t bytes = 0;
    for (int64_t line = file.line_; line <= skip_lines; ++line) {
      const size_t end = file.pending_.find(file.line_end_, bytes);
      if (end == std::string::npos) break;
      bytes = end + 1;
    }
    if (bytes == 0) break;
    file.Skip(bytes);
    WEIR_TRY(file.ReadHead());
  }
  return file;
}

// Each read doubles the text, up to a limit, so that rescanning a long row after each read takes
// linear time overall.
Status TextFile::ReadMore(std::string& text) {
  const size_t wanted = std::clamp(text.size(), kChunkBytes, kMaxRowBytes / 4);
  std::string& target = recoder_ ? undecoded_ : text;
  const size_t before = target.size();
  target.resize(before + wanted);
  WEIR_ASSIGN(const size_t got, input_.Read(&target[before], wanted));
  target.resize(before + got);
  ended_ = got < wanted;
  if (recoder_ && (!recoder_->Convert(undecoded_, text) || (ended_ && !undecoded_.empty()))) {
    return Invalid("line {}: it is not valid {}", line_ + std::ranges::count(text, line_end_),
                   encoding_);
  }
  return OkStatus();
}

Status TextFile::ReadHead() {
  while (!ended_) {
    size_t row = kTitleBytes;
    int rows = 0;
    for (size_t end = 0; rows < kHeadRows && (end = pending_.find(line_end_, row)) != SIZE_MAX;
         row = end + 1)
      ++rows;
    if (rows == kHeadRows) break;
    if (pending_.size() > row + kMaxRowBytes)
      return TooLong(line_ + std::ranges::count(pending_, line_end_), /*quoted=*/false);
    WEIR_TRY(ReadMore(pending_));
    if (line_ == 1) line_end_ = LineEndOf(pending_);
    if (ended_) pending_ += line_end_;
  }
  return OkStatus();
}

void TextFile::Skip(size_t bytes) {
  line_ += std::ranges::count(head().substr(0, bytes), line_end_);
  pending_.erase(0, bytes);
}

Status TextFile::Next(char delimiter, Chunk& chunk) {
  std::string& text = chunk.text;
  text.assign(pending_);
  chunk.records.clear();
  chunk.empty_rows.clear();
  while (true) {
    if (!ended_) {
      WEIR_TRY(ReadMore(text));
      if (ended_) text += line_end_;
    }
    const size_t passed = SplitRecords(text, {delimiter, line_end_}, line_, chunk.records, SIZE_MAX,
                                       &chunk.empty_rows);
    for (const TextRecord& record : chunk.records) {
      if (record.text.size() > kMaxRowBytes) return TooLong(record.line, /*quoted=*/false);
    }
    if (!chunk.records.empty()) {
      pending_.assign(text, passed);
      if (ended_)
        std::erase(chunk.empty_rows, chunk.records.size());  // ignore those below the table
      return OkStatus();
    }
    text.erase(0, passed);
    if (text.size() > kMaxRowBytes) return TooLong(line_, text.find('"') != std::string::npos);
    if (!ended_) continue;
    pending_.clear();
    return text.empty() ? OkStatus() : Invalid("line {}: a quote is never closed", line_);
  }
}

}  // namespace weir
