// Text for people: suggestions, units, and other people's words made safe for one log line.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weir {

// The entry of `known` that `word` is most likely a misspelling of, if any is close.
std::optional<std::string_view> NearestWord(std::string_view word,
                                            std::span<const std::string_view> known);

// "; did you mean 'x'?" if one of `known` is close to `word`, otherwise "; expected a, b or c".
std::string Suggest(std::string_view word, std::span<const std::string_view> known);

std::string Join(const std::vector<std::string>& parts, std::string_view separator = ", ");

// `form` with each @KEY@ replaced by its value, which is not looked into again. A key is in
// capitals.
using Blanks = std::map<std::string, std::string, std::less<>>;
std::string Fill(std::string_view form, const Blanks& blanks);

// Rows as lines of aligned columns.
std::string Table(const std::vector<std::vector<std::string>>& rows);

std::string HumanBytes(double bytes);      // "2.68 MB"
std::string HumanSeconds(double seconds);  // "3m05s"
std::string HumanCount(double count);      // "669,706"

// `text` with control characters escaped, so that it stays on one line and cannot steer a terminal.
std::string OneLine(std::string_view text);

}  // namespace weir
