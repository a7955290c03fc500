#include "common/base/encoding.h"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <optional>

namespace weir {
namespace {

// No conversion makes a text longer, in bytes, by more than this factor.
constexpr size_t kMaxGrowthFactor = 4;

bool IsAscii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return static_cast<unsigned char>(c) < 0x80; });
}

std::optional<std::string> Recode(std::string text, const char* from, const char* to) {
  StatusOr<Recoder> recoder = Recoder::Open(from, to);
  std::string out;
  if (!recoder.ok() || !recoder->Convert(text, out) || !text.empty()) return std::nullopt;
  return out;
}

// Applies Unicode's NFKC_Casefold. Besides ignoring case, it gives the same result whether an
// accented letter is one character or a letter followed by a combining accent.
std::string FoldUnicode(const std::string& text) {
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> folded(
      utf8proc_NFKC_Casefold(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())), std::free);
  return folded ? reinterpret_cast<const char*>(folded.get()) : text;
}

}  // namespace

StatusOr<Recoder> Recoder::Open(const std::string& from, const char* to) {
  iconv_t converter = iconv_open(to, from.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1)
    return Invalid("unknown encoding '{}'; `iconv -l` lists the names", from);
  Recoder recoder;
  recoder.converter_ = std::shared_ptr<void>(converter, iconv_close);
  return recoder;
}

bool Recoder::Convert(std::string& in, std::string& out) {
  size_t unread = in.size();
  size_t room = kMaxGrowthFactor * unread;
  out.resize(out.size() + room);
  char* from = in.data();
  char* to = out.data() + out.size() - room;
  const bool valid =
      iconv(converter_.get(), &from, &unread, &to, &room) != SIZE_MAX || errno == EINVAL;
  out.resize(out.size() - room);
  in.erase(0, in.size() - unread);
  return valid;
}

std::string ToUtf8(std::string_view text) {
  std::string bytes(text);
  if (IsAscii(text) || Recode(bytes, "UTF-8", "UTF-16LE")) return bytes;
  // Windows-1252 leaves five byte values undefined. Latin-1 defines all, so it is the fallback.
  for (const char* encoding : {"WINDOWS-1252", "ISO-8859-1"}) {
    if (std::optional<std::string> recoded = Recode(bytes, encoding, "UTF-8")) return *recoded;
  }
  return bytes;
}

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kNoBreak = "\xc2\xa0";
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
    if (text.starts_with(kNoBreak)) text.remove_prefix(kNoBreak.size());
    if (text.ends_with(kNoBreak)) text.remove_suffix(kNoBreak.size());
  }
  return text;
}

std::string ToComposed(const std::string& text) {
  if (IsAscii(text)) return text;
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> composed(
      utf8proc_NFC(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())), std::free);
  return composed ? reinterpret_cast<const char*>(composed.get()) : text;
}

std::string FoldName(std::string_view name) {
  std::string folded = IsAscii(name) ? std::string(name) : FoldUnicode(std::string(name));
  std::erase_if(folded, [](char c) { return std::string_view(" \t\r\n_").find(c) != SIZE_MAX; });
  for (char& c : folded) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return folded;
}

}  // namespace weir
