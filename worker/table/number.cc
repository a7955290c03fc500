#include "worker/table/number.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <fast_float/fast_float.h>

#include <algorithm>
#include <cmath>

#include "common/base/encoding.h"
#include "worker/table/cells.h"

namespace weir {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::optional<double> ParsePlain(std::string_view text, char mark) {
  double value = 0;
  const auto [end, error] = fast_float::from_chars_advanced(
      text.begin(), text.end(), value, fast_float::parse_options(fast_float::general, mark));
  if (error == std::errc::invalid_argument || end != text.end() || std::isnan(value))
    return std::nullopt;
  return value;
}

// Whether `text` is an integer with thousands separators, such as 1,234 or -12,345,678.
bool IsGrouped(std::string_view text, char separator) {
  if (text.starts_with('-')) text.remove_prefix(1);
  if (text.size() < 5 || text.size() % 4 == 0 || text[0] == '0') return false;
  for (size_t at = 0; at < text.size(); ++at) {
    if ((text.size() - at) % 4 == 0 ? text[at] != separator : !absl::ascii_isdigit(text[at]))
      return false;
  }
  return true;
}

char Other(char mark) { return mark == '.' ? ',' : '.'; }

std::optional<Number> ParseTrimmed(std::string_view text, char decimal) {
  Number number;
  if (const size_t last = text.find_last_of(".,"); decimal == 0 && last != kNowhere) {
    const bool repeated = text.find(text[last]) != last;
    number.mark = decimal = repeated ? Other(text[last]) : text[last];
    number.sure = !IsGrouped(text, decimal);
  }
  if (decimal == 0) decimal = '.';
  std::optional<double> value = ParsePlain(text, decimal);
  const std::string_view whole = text.substr(0, text.find(decimal));
  for (const char separator : {Other(decimal), '\''}) {
    if (value || !IsGrouped(whole, separator)) continue;
    std::string digits(whole);
    std::erase(digits, separator);
    value = ParsePlain(digits.append(text.substr(whole.size())), decimal);
  }
  if (!value) return std::nullopt;
  number.value = *value;
  return number;
}

}  // namespace

std::optional<Number> ParseNumber(std::string_view text, char decimal) {
  if (const std::optional<Number> number = ParseTrimmed(text, decimal)) return number;
  // Replace the Unicode minus sign, and the no-break spaces that separate thousands.
  const std::string plain = absl::StrReplaceAll(
      std::string(Trim(ToUtf8(text))), {{"\u2212", "-"}, {"\u00a0", "'"}, {"\u202f", "'"}});
  if (absl::EqualsIgnoreCase(plain, "true")) return Number{1};
  if (absl::EqualsIgnoreCase(plain, "false")) return Number{0};
  const bool plus = plain.starts_with('+') && !plain.starts_with("+-");
  return ParseTrimmed(std::string_view(plain).substr(plus ? 1 : 0), decimal);
}

bool IsMissing(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(std::string(Trim(text)));
  constexpr auto kWords =
      NameList("", "na", "n/a", "nan", "-nan", "null", "none", "#n/a", "<na>", "?");
  return std::ranges::count(kWords, word) > 0;
}

bool IsMissingClass(std::string_view text, bool quoted) {
  constexpr auto kWords = NameList("NA", "N/A", "NaN", "nan", "#N/A", "<NA>");
  return text.empty() || (!quoted && std::ranges::count(kWords, text) > 0);
}

void DecimalDetector::See(const Number& number, std::string_view text, int64_t line) {
  if (number.mark == 0) return;
  Occurrence& occurrence = occurrences_[number.mark == ',' ? 1 : 0];
  occurrence.sure = occurrence.sure || number.sure;
  if (line < occurrence.line) occurrence = {line, std::string(text), occurrence.sure};
}

void DecimalDetector::Merge(const DecimalDetector& other) {
  for (const size_t i : {0, 1}) {
    const Occurrence& theirs = other.occurrences_[i];
    See({.mark = i == 0 ? '.' : ',', .sure = theirs.sure}, theirs.text, theirs.line);
  }
}

Status DecimalDetector::CheckUnambiguous(char delimiter, const TableFormat& format) const {
  const auto& [point, comma] = occurrences_;
  const std::string remedy =
      fmt::format("say which is the decimal mark, with `{}` or `{}`",
                  format.Key("decimal", "point"), format.Key("decimal", "comma"));
  if (point.seen() && comma.seen()) {
    return Invalid("line {} has {} and line {} has {}; {}", point.line, Quote(point.text),
                   comma.line, Quote(comma.text), remedy);
  }
  // Files that write a thousand as 1.000 do not separate their cells with commas.
  const Occurrence& only = comma.seen() ? comma : point;
  if (!only.seen() || only.sure || (point.seen() && (delimiter == ',' || delimiter == 0)))
    return OkStatus();
  return Invalid("line {}: {} may have decimals or thousands, and no other number tells; {}",
                 only.line, Quote(only.text), remedy);
}

}  // namespace weir
