// Numbers as people and their programs write them.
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
  char mark = 0;     // the decimal mark that this reading takes the file to have, if any
  bool sure = true;  // the mark cannot be a thousands separator, as it can in 1,234
};

// `decimal` is the decimal mark, or 0 if that is not known.
std::optional<Number> ParseNumber(std::string_view text, char decimal = 0);

// Empty, or one of the words for that. There are fewer for classes, which may be any word.
bool IsMissing(std::string_view text);
bool IsMissingClass(std::string_view text, bool quoted);

// The decimal marks that a file's numbers were read with.
class DecimalDetector {
 public:
  void See(const Number& number, std::string_view text, int64_t line);
  void Merge(const DecimalDetector& other);

  // Fails if the marks differ, or if every one may be a thousands separator.
  Status Verdict(char delimiter, const TableFormat& format) const;

 private:
  struct Sighting {
    int64_t line = INT64_MAX;  // the first
    std::string text;
    bool sure = false;  // of any

    bool seen() const { return line != INT64_MAX; }
  };
  std::array<Sighting, 2> sightings_;  // point, comma
};

}  // namespace weir
