#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace weir {

// A small table with a header, in any of the forms that docs/data.md lists. A reader that fails
// records the first error and returns a harmless value, so callers ask status() once.
class Records {
 public:
  // `required` are the columns that it must have.
  static StatusOr<Records> Read(const std::string& path, const std::vector<std::string>& required);

  size_t size() const { return rows_.size(); }
  const Status& status() const { return status_; }
  void Fail(size_t row, const std::string& column, const std::string& cause);

  // Empty if the cell is, or if there is no such column.
  std::string Text(size_t row, const std::string& column) const;
  std::optional<double> Number(size_t row, const std::string& column, double least,
                               double most = 1e18);
  // It may have a dollar sign. "1,928" is refused, whatever the rest of the table has.
  std::optional<double> Price(size_t row, const std::string& column);
  // Fails if one of these is there twice, and warns of a column that is nearly one of them.
  Status CheckOptional(std::span<const std::string_view> columns) const;
  double RequiredNumber(size_t row, const std::string& column, double least, double most = 1e18);

 private:
  struct Row {
    int64_t line;
    std::vector<std::string> cells;
  };

  std::optional<double> Parse(size_t row, const std::string& column, const std::string& text,
                              double least, double most);

  std::string path_;
  std::vector<std::string> names_;  // folded
  std::vector<Row> rows_;
  char decimal_ = '.';
  bool decimal_known_ = false;
  Status status_;
};

}  // namespace weir
