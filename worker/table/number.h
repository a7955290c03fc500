// Parses numbers as spreadsheets and people write them: with a decimal point or comma, and perhaps
// with thousands separators.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/job/data_spec.h"

namespace weir {

struct Number {
  double value = 0;  // may be infinite
  char mark = 0;     // the decimal mark that this reading assumes, or 0 if it assumes none
  bool sure = true;  // false if the mark could be a thousands separator, as in 1,234
};

// Returns nothing if `text` is not a number. `decimal` is the decimal mark, or 0 if that is not
// known. "true" and "false" are read as 1 and 0.
std::optional<Number> ParseNumber(std::string_view text, char decimal = 0);

// Whether a cell is empty or has a word for a missing value, such as NA. Fewer words count in a
// column of classes, because a class may have any name.
bool IsMissing(std::string_view text);
bool IsMissingClass(std::string_view text, bool quoted);

// Records which decimal marks a file's numbers were read with, to detect a file that is ambiguous.
class DecimalDetector {
 public:
  void See(const Number& number, std::string_view text, int64_t line);
  void Merge(const DecimalDetector& other);

  // Fails if both marks were seen, or if every mark that was seen could be a thousands separator.
  Status CheckUnambiguous(char delimiter, const TableFormat& format) const;

 private:
  struct Occurrence {
    int64_t line = INT64_MAX;  // the first line with this mark
    std::string text;
    bool sure = false;  // whether the mark was unambiguous in any number

    bool seen() const { return line != INT64_MAX; }
  };
  std::array<Occurrence, 2> occurrences_;  // point, comma
};

}  // namespace weir
