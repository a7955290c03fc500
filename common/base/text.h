// Formats text for people: spelling suggestions, templates, tables, units and safe log lines.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weir {

// Returns the entry of `known` that `word` is most likely a misspelling of, if any is close.
std::optional<std::string_view> NearestWord(std::string_view word,
                                            std::span<const std::string_view> known);

// Returns the end of an error message: "; did you mean 'x'?" if one of `known` is close to `word`,
// and otherwise "; expected a, b or c".
std::string Suggest(std::string_view word, std::span<const std::string_view> known);

// Returns "; expected a, b or c". Use it for a setting's values, where the nearest spelling may
// mean something else.
std::string ListChoices(std::span<const std::string_view> known);

std::string Join(const std::vector<std::string>& parts, std::string_view separator = ", ");

// FillTemplate returns `form` with each @KEY@ replaced by its value in `values`, which must have
// the key. A key consists of capital letters and underscores. The values are not searched for keys.
using TemplateValues = std::map<std::string, std::string, std::less<>>;
std::string FillTemplate(std::string_view form, const TemplateValues& values);

// Returns one line for each row, with the columns aligned. No row may be empty.
std::string Table(const std::vector<std::vector<std::string>>& rows);

std::string HumanBytes(double bytes);      // "2.68 MB"
std::string HumanSeconds(double seconds);  // "3m05s"
std::string HumanCount(double count);      // "669,706"

// Returns `text` with its control characters escaped, so that it stays on one line and cannot send
// commands to a terminal.
std::string OneLine(std::string_view text);

}  // namespace weir
