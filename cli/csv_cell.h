#pragma once

#include <string>
#include <string_view>

namespace weir {

// Quotes untrusted text as one cell of a CSV file. It puts an apostrophe before anything that a
// spreadsheet would run as a formula, even if the spreadsheet splits the line at semicolons or
// tabs.
std::string CsvCell(std::string_view text);

}  // namespace weir
