#include "worker/data/array_file.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>

#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/job/description.h"
#include "worker/table/number.h"

namespace weir {
namespace {

constexpr size_t kPieceBytes = size_t{1} << 20;

StatusOr<std::string> ReadPart(InputFile& input, size_t size) {
  std::string bytes(size, '\0');
  WEIR_ASSIGN(const size_t got, input.Read(bytes.data(), size));
  if (got < size) return Invalid("truncated inside its header");
  return bytes;
}

struct Header {
  ElementType type = ElementType::kU8;
  std::vector<int64_t> shape;
  bool big_endian = false;
  bool column_major = false;
  int64_t characters = 0;  // for an array of strings, the length of each; `type` is a character's
};

int64_t ToInteger(std::string bytes, bool big_endian) {
  if (!big_endian) std::ranges::reverse(bytes);
  int64_t value = 0;
  for (const char byte : bytes) value = value << 8 | static_cast<uint8_t>(byte);
  return value;
}

// `magic` has two zero bytes, the element type and the number of dimensions.
StatusOr<Header> ReadIdxHeader(const std::string& magic, InputFile& input) {
  const std::map<char, ElementType> types = {{0x08, ElementType::kU8},  {0x09, ElementType::kI8},
                                             {0x0b, ElementType::kI16}, {0x0c, ElementType::kI32},
                                             {0x0d, ElementType::kF32}, {0x0e, ElementType::kF64}};
  const auto type = types.find(magic[2]);
  if (type == types.end()) return Invalid("not a table, an IDX or a .npy file");
  Header header{.type = type->second, .big_endian = true};
  for (int i = 0; i < static_cast<uint8_t>(magic[3]); ++i) {
    WEIR_ASSIGN(const std::string side, ReadPart(input, 4));
    header.shape.push_back(ToInteger(side, /*big_endian=*/true));
  }
  return header;
}

// Returns the text after `'key':` in the Python dictionary at the start of an .npy file.
std::string_view ValueOf(std::string_view dictionary, std::string_view key) {
  const size_t colon = dictionary.find(':', dictionary.find(key));
  if (colon == std::string_view::npos) return "";
  return dictionary.substr(
      std::min(dictionary.find_first_not_of(' ', colon + 1), dictionary.size()));
}

StatusOr<Header> ParseNpyDictionary(std::string_view dictionary) {
  const std::map<std::string_view, ElementType> types = {
      {"b1", ElementType::kU8},  {"u1", ElementType::kU8},  {"i1", ElementType::kI8},
      {"u2", ElementType::kU16}, {"i2", ElementType::kI16}, {"u4", ElementType::kU32},
      {"i4", ElementType::kI32}, {"u8", ElementType::kU64}, {"i8", ElementType::kI64},
      {"f2", ElementType::kF16}, {"f4", ElementType::kF32}, {"f8", ElementType::kF64}};
  std::string_view descr = ValueOf(dictionary, "descr");
  std::string_view shape = ValueOf(dictionary, "shape");
  if (descr.size() < 4 || !shape.starts_with('(')) return Invalid("its .npy header is damaged");
  descr = descr[0] == '[' ? "records" : descr.substr(1, descr.find(descr[0], 1) - 1);
  const std::string_view code = descr.substr(std::min<size_t>(1, descr.size()));
  Header header{.big_endian = descr.starts_with('>'),
                .column_major = ValueOf(dictionary, "fortran_order").starts_with("True")};
  if (code.starts_with('U') || code.starts_with('S')) {
    header.type = code[0] == 'U' ? ElementType::kU32 : ElementType::kU8;
    std::from_chars(code.begin() + 1, code.end(), header.characters);
    if (header.characters < 1 || header.characters > kMaxWidth)
      return Invalid("its .npy header is damaged");
  } else if (const auto type = types.find(code); type != types.end()) {
    header.type = type->second;
  } else if (code.starts_with('O')) {
    return Invalid(
        "it holds pickled Python objects; save labels with astype(str), or numbers with "
        "astype('float32')");
  } else {
    return Invalid("its type is '{}'; save integers or floats, as with astype('float32')",
                   descr.substr(0, 20));
  }
  shape = shape.substr(0, shape.find(')'));
  // Python 2 wrote an L after each number.
  for (size_t at = 0; (at = shape.find_first_not_of("(, L", at)) != std::string_view::npos;) {
    const auto [end, error] = std::from_chars(&shape[at], shape.end(), header.shape.emplace_back());
    if (error != std::errc() || header.shape.back() < 0)
      return Invalid("its .npy header is damaged");
    at = end - shape.begin();
  }
  return header;
}

StatusOr<Header> ReadHeader(InputFile& input) {
  WEIR_ASSIGN(const std::string magic, ReadPart(input, 4));
  if (magic[0] == 0 && magic[1] == 0) return ReadIdxHeader(magic, input);
  WEIR_ASSIGN(const std::string version, ReadPart(input, 4));
  if (!version.starts_with("PY") || version[2] < 1 || version[2] > 3) {
    return Invalid("not an .npy file of version 1, 2 or 3");
  }
  WEIR_ASSIGN(const std::string length_bytes, ReadPart(input, version[2] == 1 ? 2 : 4));
  const int64_t length = ToInteger(length_bytes, /*big_endian=*/false);
  if (length > 1'000'000) return Invalid("its .npy header is damaged");
  WEIR_ASSIGN(const std::string dictionary, ReadPart(input, length));
  return ParseNpyDictionary(dictionary);
}

// Returns an Array with the header's type and shape, and no data. Fails if the data would take more
// than `room` bytes.
StatusOr<Array> Shape(const Header& header, double room) {
  if (header.shape.empty()) return Invalid("it holds a single number, not rows");
  Array array{.type = header.type, .rows = header.shape[0], .width = 1};
  for (size_t i = 1; i < header.shape.size(); ++i) {
    if (header.shape[i] == 0) return Invalid("its rows are empty");
    if (header.shape[i] > kMaxWidth / array.width)
      return Invalid("its rows have more than {} values", kMaxWidth);
    array.width *= header.shape[i];
  }
  if (array.rows == 0) return Invalid("it has no rows");
  const double bytes =
      static_cast<double>(array.rows) * static_cast<double>(array.width * ElementBytes(array.type));
  if (bytes > room)
    return Invalid("its header promises {}, more than there is room for", HumanBytes(bytes));
  return array;
}

// Passes the values to `take` in this machine's byte order, in pieces that are multiples of `unit`
// bytes. Memory is allocated only as data arrives, so a false header cannot exhaust it.
Status ReadValues(InputFile& input, const Header& header, const Array& array, size_t unit,
                  const std::function<Status(std::string_view)>& take) {
  const size_t size = ElementBytes(array.type);
  std::string piece;
  for (size_t done = 0; done < array.bytes(); done += piece.size()) {
    piece.resize(std::min(std::max(kPieceBytes / unit, size_t{1}) * unit, array.bytes() - done));
    WEIR_ASSIGN(const size_t got, input.Read(piece.data(), piece.size()));
    if (got < piece.size()) {
      return Invalid("truncated: its header promises {} bytes of values, and {} follow",
                     array.bytes(), done + got);
    }
    for (size_t at = 0; header.big_endian && size > 1 && at < got; at += size)
      std::reverse(&piece[at], &piece[at + size]);
    WEIR_TRY(take(piece));
  }
  char extra = 0;  // reading to the end also makes zlib verify its checksum
  WEIR_ASSIGN(const size_t more, input.Read(&extra, 1));
  if (more > 0) return Invalid("it goes on after the {} rows that its header promises", array.rows);
  return OkStatus();
}

// In a column-major file the first index varies fastest, so the whole file has to be read before
// any row is complete.
Status ReadColumnMajor(InputFile& input, const Header& header, const Array& array,
                       const std::function<Status(std::string_view)>& take) {
  const size_t size = ElementBytes(array.type);
  Spool memory;
  WEIR_TRY(ReadValues(input, header, array, size,
                      [&](std::string_view piece) { return memory.Write(memory.size(), piece); }));
  WEIR_ASSIGN(const std::shared_ptr<const char> values, memory.Finish());
  const int64_t most_rows = std::max<int64_t>(kPieceBytes / (array.width * size), 16);
  std::string piece;
  for (int64_t first = 0; first < array.rows; first += most_rows) {
    const int64_t rows = std::min(most_rows, array.rows - first);
    piece.resize(rows * array.width * size);
    for (int64_t source = 0; source < array.width; ++source) {
      int64_t column = 0;
      int64_t rest = source;
      for (size_t i = 1; i < header.shape.size(); rest /= header.shape[i++])
        column = column * header.shape[i] + rest % header.shape[i];
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(&piece[(row * array.width + column) * size],
                    values.get() + (source * array.rows + first + row) * size, size);
      }
    }
    WEIR_TRY(take(piece));
  }
  return OkStatus();
}

// Returns the rows of `part` that have a NaN. `first` is the index of its first row in the file,
// for error messages.
StatusOr<std::vector<int64_t>> FindIncompleteRows(const Array& part, int64_t first,
                                                  bool allow_missing) {
  std::vector<int64_t> incomplete_rows;
  std::vector<float> values(part.width);
  for (int64_t row = 0; part.type >= ElementType::kF16 && row < part.rows; ++row) {
    part.ReadRow(row, values.data());
    for (int64_t column = 0; column < part.width; ++column) {
      if (std::isfinite(values[column])) continue;
      const bool missing = std::isnan(values[column]);
      if (!missing || !allow_missing) {
        return Invalid("row {}, column {} (counted from 0) is {}", first + row, column,
                       missing ? "NaN" : "infinite, or too large for float32");
      }
      if (incomplete_rows.empty() || incomplete_rows.back() != row) incomplete_rows.push_back(row);
    }
  }
  return incomplete_rows;
}

// NumPy pads a string with zeros, and stores `str` as UTF-32.
StatusOr<std::string> DecodeLabel(std::string_view bytes, ElementType type, Recoder& from_utf32) {
  std::string text(bytes);
  if (type == ElementType::kU32) {
    std::string wide = std::exchange(text, "");
    if (!from_utf32.Convert(wide, text)) return Invalid("a label is not valid Unicode");
  }
  return std::string(Trim(ToUtf8(text.substr(0, text.find('\0')))));
}

Status AppendTextLabels(const std::string& path, InputFile& input, const Header& header,
                        const Selection& selection, RawData& raw) {
  if (!selection.labels_only)
    return Invalid("it holds strings; save inputs with text as a CSV table");
  if (!selection.classes) return Invalid("it holds strings, but labels for mse must be numbers");
  WEIR_ASSIGN(Array array, Shape(header, HUGE_VAL));
  if (array.width != 1)
    return Invalid("it has {} strings a row, but a row has one class", array.width);
  if (raw.values.rows != std::ssize(raw.labels)) return Invalid("the first file holds numbers");
  array.width = header.characters;
  if (array.rows > (int64_t{1} << 60) / (4 * array.width))
    return Invalid("its .npy header is damaged");

  WEIR_ASSIGN(Recoder from_utf32, Recoder::Open("WCHAR_T"));
  std::map<std::string, float> codes;
  for (const std::string& text : raw.texts) codes.emplace(text, codes.size());
  const int64_t before = raw.values.rows;
  const size_t row_bytes = array.width * ElementBytes(array.type);
  raw.label_width = 1;
  return ReadValues(input, header, array, row_bytes, [&](std::string_view piece) -> Status {
    for (; !piece.empty(); piece.remove_prefix(row_bytes)) {
      const int64_t row = raw.values.rows++ - before;
      WEIR_ASSIGN(const std::string text,
                  DecodeLabel(piece.substr(0, row_bytes), array.type, from_utf32));
      if (IsMissingClass(text, /*quoted=*/false)) {
        if (!selection.allow_missing) return Invalid("row {} (counted from 0) has no label", row);
        raw.labels.push_back(NAN);
        continue;
      }
      const auto [entry, added] = codes.emplace(text, codes.size());
      if (added) {
        raw.texts.push_back(text);
        raw.text_places.push_back(fmt::format("{}: row {} (counted from 0)", path, row));
      }
      raw.labels.push_back(entry->second);
    }
    return OkStatus();
  });
}

}  // namespace

bool IsArrayFile(std::string_view start) {
  return start.starts_with(std::string_view("\0\0", 2)) || start.starts_with("\x93NUM");
}

Status AppendArrayFile(const std::string& path, InputFile& input, const Selection& selection,
                       Spool& spool, RawData& raw) {
  WEIR_ASSIGN(const Header header, ReadHeader(input));
  if (header.characters > 0) return AppendTextLabels(path, input, header, selection, raw);
  WEIR_ASSIGN(const Array array, Shape(header, spool.Room()));
  Array& all = raw.values;
  if (all.rows == 0) all = {.type = array.type, .width = array.width};
  if (array.type != all.type || array.width != all.width)
    return Invalid("its type or the length of its rows differs from the first file's");
  const int64_t before = all.rows;
  const size_t row_bytes = array.width * ElementBytes(array.type);
  const auto take = [&](std::string_view piece) -> Status {
    const Array part{.type = array.type,
                     .rows = static_cast<int64_t>(piece.size() / row_bytes),
                     .width = array.width,
                     .data = {std::shared_ptr<void>(), piece.data()}};
    WEIR_ASSIGN(const std::vector<int64_t> incomplete_rows,
                FindIncompleteRows(part, all.rows - before, selection.allow_missing));
    for (const int64_t row : incomplete_rows) raw.incomplete_rows.push_back(all.rows + row);
    all.rows += part.rows;
    return spool.Write(spool.size(), piece);
  };
  return header.column_major ? ReadColumnMajor(input, header, array, take)
                             : ReadValues(input, header, array, row_bytes, take);
}

}  // namespace weir
