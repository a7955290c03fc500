#include "deploy/quoting.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <xxhash.h>
#include <yaml-cpp/emitter.h>

#include <algorithm>

#include "common/base/status.h"
#include "common/base/text.h"

namespace weir {
namespace {

bool IsPlain(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, [](unsigned char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-./=:,").find(c) != std::string_view::npos;
  });
}

template <typename Quote>
std::string QuoteAndJoin(std::vector<std::string> words, std::string_view separator, Quote quote) {
  for (std::string& word : words) word = quote(word);
  return Join(words, separator);
}

}  // namespace

std::string ShellWord(std::string_view word) {
  if (IsPlain(word)) return std::string(word);
  return "'" + absl::StrReplaceAll(std::string(word), {{"'", R"('\'')"}}) + "'";
}

std::string ShellWords(const std::vector<std::string>& words) {
  return QuoteAndJoin(words, " ", ShellWord);
}

std::string SystemdWords(const std::vector<std::string>& words) {
  return QuoteAndJoin(words, " ", [](const std::string& word) {
    if (IsPlain(word)) return word;
    std::string quoted = "\"";
    for (const unsigned char c : word) {
      if (c == '%' || c == '$') quoted += static_cast<char>(c);
      if (c == '"' || c == '\\') quoted += '\\';
      quoted += absl::ascii_isprint(c) ? std::string(1, static_cast<char>(c))
                                       : fmt::format("\\x{:02x}", c);
    }
    return quoted + "\"";
  });
}

std::string SystemdValue(std::string_view value) {
  return absl::StrReplaceAll(std::string(value), {{"%", "%%"}});
}

std::string YamlText(const std::string& text) {
  YAML::Emitter out;
  out << YAML::DoubleQuoted << text;
  // YAML 1.1 reads the first two of these as line breaks, and does not allow an unescaped DEL.
  return absl::StrReplaceAll(out.c_str(),
                             {{"\u2028", "\\L"}, {"\u2029", "\\P"}, {"\x7f", "\\x7f"}});
}

std::string ContainerWords(const std::vector<std::string>& words) {
  return "[" +
         QuoteAndJoin(words, ", ",
                      [](const std::string& word) {
                        return YamlText(absl::StrReplaceAll(word, {{"$", "$$"}}));
                      }) +
         "]";
}

std::string Slug(std::string_view name) {
  constexpr size_t kMostLetters = 28;
  std::string slug;
  for (const unsigned char c : name) {
    if (slug.size() == kMostLetters) break;
    if (absl::ascii_isalnum(c)) {
      slug += absl::ascii_tolower(c);
    } else if (!slug.empty() && !slug.ends_with('-')) {
      slug += '-';
    }
  }
  if (slug == name && !slug.empty() && !slug.ends_with('-')) return slug;
  if (!slug.empty() && !slug.ends_with('-')) slug += '-';
  return fmt::format("{}{:06x}", slug, XXH3_64bits(name.data(), name.size()) & 0xffffff);
}

}  // namespace weir
