#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace weir {

// A small table with a header, in any of the formats that docs/data.md lists. A method that reads a
// cell does not return a failure. It records the first error and returns a placeholder, so a caller
// reads all cells and then checks status() once.
class Records {
 public:
  // Reads the whole table. It fails unless each of the `required` columns is there exactly once.
  static StatusOr<Records> Read(const std::string& path, const std::vector<std::string>& required);

  size_t size() const { return rows_.size(); }
  const Status& status() const { return status_; }
  // Records an error in this cell, unless an earlier error has been recorded.
  void Fail(size_t row, const std::string& column, const std::string& cause);

  // Text and Number return an empty value if the cell is empty or the column does not exist.
  std::string Text(size_t row, const std::string& column) const;
  std::optional<double> Number(size_t row, const std::string& column, double least,
                               double most = 1e18);
  // Reads a price, which may start with a dollar sign. It refuses an ambiguous number such as
  // "1,928", unless other cells show that the comma is the table's decimal separator.
  std::optional<double> Price(size_t row, const std::string& column);
  // Fails if one of these columns occurs twice. It warns of a column whose name looks like a
  // misspelling of one that is absent.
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
  std::vector<std::string> names_;  // the column names, normalised by FoldName
  std::vector<Row> rows_;
  char decimal_ = '.';
  bool decimal_known_ = false;
  Status status_;
};

}  // namespace weir
