#pragma once

#include <string>
#include <string_view>

namespace weir {

// Someone's text as a cell of a comma-separated file. An apostrophe goes before anything that a
// spreadsheet would take for a formula, also if it splits the line at semicolons or tabs.
std::string CsvCell(std::string_view text);

}  // namespace weir
