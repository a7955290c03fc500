#include "worker/data/array_file.h"

#include <zlib.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <map>

#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/model/description.h"

namespace weir {
namespace {

// zlib passes a file that is not gzipped through as it is.
class Input {
 public:
  explicit Input(const std::string& path) : file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (file_) gzbuffer(file_.get(), 1 << 18);
  }
  bool opened() const { return file_ != nullptr; }

  // Returns fewer than `size` only at the end of the file.
  StatusOr<size_t> Read(char* out, size_t size) {
    const size_t got = gzfread(out, 1, size, file_.get());
    int error = Z_OK;
    gzerror(file_.get(), &error);
    if (error == Z_OK) return got;
    if (error == Z_ERRNO) return Invalid("{}", SystemError());
    return Invalid("its gzip stream is {}", error == Z_BUF_ERROR ? "truncated" : "damaged");
  }

  StatusOr<std::string> ReadHeader(size_t size) {
    std::string bytes(size, '\0');
    WEIR_ASSIGN(const size_t got, Read(bytes.data(), size));
    if (got < size) return Invalid("empty, or truncated inside its header");
    return bytes;
  }

 private:
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
};

struct Header {
  ElementType type = ElementType::kU8;
  std::vector<int64_t> shape;
  bool big_endian = false;
  bool column_major = false;
};

int64_t ToInteger(std::string bytes, bool big_endian) {
  if (!big_endian) std::ranges::reverse(bytes);
  int64_t value = 0;
  for (const char byte : bytes) value = value << 8 | static_cast<uint8_t>(byte);
  return value;
}

// `magic` is two zeros, the type and the number of dimensions.
StatusOr<Header> ReadIdxHeader(const std::string& magic, Input& input) {
  const std::map<char, ElementType> types = {{0x08, ElementType::kU8},  {0x09, ElementType::kI8},
                                             {0x0b, ElementType::kI16}, {0x0c, ElementType::kI32},
                                             {0x0d, ElementType::kF32}, {0x0e, ElementType::kF64}};
  const auto type = types.find(magic[2]);
  if (type == types.end()) return Invalid("not an IDX or .npy file");
  Header header{.type = type->second, .big_endian = true};
  for (int i = 0; i < static_cast<uint8_t>(magic[3]); ++i) {
    WEIR_ASSIGN(const std::string side, input.ReadHeader(4));
    header.shape.push_back(ToInteger(side, /*big_endian=*/true));
  }
  return header;
}

// What follows `'key':` in the Python dictionary that heads an .npy file.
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
  const auto type = types.find(descr.substr(std::min<size_t>(1, descr.size())));
  if (type == types.end()) {
    return Invalid("its type is '{}'; save integers or floats, as with astype('float32')",
                   descr.substr(0, 20));
  }
  Header header{.type = type->second,
                .big_endian = descr[0] == '>',
                .column_major = ValueOf(dictionary, "fortran_order").starts_with("True")};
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

StatusOr<Header> ReadHeader(Input& input) {
  WEIR_ASSIGN(const std::string magic, input.ReadHeader(4));
  if (magic[0] == 0 && magic[1] == 0) return ReadIdxHeader(magic, input);
  if (magic.starts_with("PK"))
    return Invalid("a zip or .npz archive; save each array with numpy.save");
  if (magic != "\x93NUM") return Invalid("not an IDX or .npy file");
  WEIR_ASSIGN(const std::string version, input.ReadHeader(4));
  if (!version.starts_with("PY") || version[2] < 1 || version[2] > 3) {
    return Invalid("not an .npy file of version 1, 2 or 3");
  }
  WEIR_ASSIGN(const std::string length_bytes, input.ReadHeader(version[2] == 1 ? 2 : 4));
  const int64_t length = ToInteger(length_bytes, /*big_endian=*/false);
  if (length > 1'000'000) return Invalid("its .npy header is damaged");
  WEIR_ASSIGN(const std::string dictionary, input.ReadHeader(length));
  return ParseNpyDictionary(dictionary);
}

// The memory is untouched until it is read into, so a header that lies costs nothing.
Status TooLarge(double bytes) {
  return Invalid("its header promises {}, more than fits in memory", HumanBytes(bytes));
}

// Without its data.
StatusOr<Array> Shape(const Header& header) {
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
  if (bytes > static_cast<double>(MachineMemoryBytes())) return TooLarge(bytes);
  return array;
}

Status Grow(Array& array, size_t bytes) {
  char* old = array.data.release();
  char* grown = static_cast<char*>(std::realloc(old, bytes));
  array.data.reset(grown != nullptr ? grown : old);
  return grown != nullptr ? OkStatus() : TooLarge(static_cast<double>(array.bytes()));
}

// Memory grows with what comes, so a header alone cannot claim any. Returns the bytes read.
StatusOr<size_t> ReadValues(Input& input, Array& array) {
  size_t got = 0;
  for (size_t room = 0; got == room && room < array.bytes();) {
    room = std::min(std::max<size_t>(4 * room, 1 << 20), array.bytes());
    WEIR_TRY(Grow(array, room));
    WEIR_ASSIGN(const size_t more, input.Read(array.data.get() + got, room - got));
    got += more;
  }
  return got;
}

// In a column-major file the first index moves fastest.
void CopyToRowMajor(const Array& from, const std::vector<int64_t>& shape, Array& to) {
  const size_t size = ElementBytes(from.type);
  for (int64_t source = 0; source < from.width; ++source) {
    int64_t column = 0;
    int64_t rest = source;
    for (size_t i = 1; i < shape.size(); rest /= shape[i++])
      column = column * shape[i] + rest % shape[i];
    for (int64_t row = 0; row < from.rows; ++row) {
      std::memcpy(to.data.get() + (row * from.width + column) * size,
                  from.data.get() + (source * from.rows + row) * size, size);
    }
  }
}

Status CheckFinite(const Array& array) {
  if (array.type < ElementType::kF16) return OkStatus();
  std::vector<float> values(array.width);
  for (int64_t row = 0; row < array.rows; ++row) {
    array.ReadRow(row, values.data());
    const auto bad =
        std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
    if (bad == values.end()) continue;
    return Invalid("row {}, column {} (counted from 0) is {}", row, bad - values.begin(),
                   std::isnan(*bad) ? "NaN" : "infinite, or too large for float32");
  }
  return OkStatus();
}

StatusOr<Array> ReadArray(const std::string& path) {
  Input input(path);
  if (!input.opened()) return Invalid("{}", SystemError());
  WEIR_ASSIGN(const Header header, ReadHeader(input));
  WEIR_ASSIGN(Array array, Shape(header));
  WEIR_ASSIGN(const size_t got, ReadValues(input, array));
  if (got < array.bytes()) {
    return Invalid("truncated: its header promises {} bytes of values, and {} follow",
                   array.bytes(), got);
  }
  char extra = 0;  // reading on also makes zlib verify its checksum
  WEIR_ASSIGN(const size_t more, input.Read(&extra, 1));
  if (more > 0) return Invalid("it goes on after the {} rows that its header promises", array.rows);

  if (const size_t size = ElementBytes(array.type); header.big_endian && size > 1) {
    char* end = array.data.get() + array.bytes();
    for (char* value = array.data.get(); value < end; value += size)
      std::reverse(value, value + size);
  }
  if (header.column_major) {
    WEIR_ASSIGN(Array by_rows, Shape(header));
    WEIR_TRY(Grow(by_rows, by_rows.bytes()));
    CopyToRowMajor(array, header.shape, by_rows);
    array = std::move(by_rows);
  }
  WEIR_TRY(CheckFinite(array));
  return array;
}

}  // namespace

StatusOr<Array> ReadArrayFile(const std::string& path) {
  StatusOr<Array> array = ReadArray(path);
  WEIR_TRY(Within(path, array.status()));
  array->path = path;
  return array;
}

}  // namespace weir
