#include "cli/csv_cell.h"

#include <algorithm>

namespace weir {
namespace {

bool Among(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

// A sign followed by digits, such as the class label -1, is a number and not a formula.
bool IsFormula(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \""), text.size()));
  // These are the full-width forms of =, +, - and @.
  for (const std::string_view wide : {"\uff1d", "\uff0b", "\uff0d", "\uff20"}) {
    if (text.starts_with(wide)) return true;
  }
  if (text.empty() || !Among(text[0], "=+-@")) return false;
  return !Among(text[0], "+-") || text.size() == 1 ||
         text.find_first_not_of("0123456789.", 1) != std::string_view::npos;
}

}  // namespace

std::string CsvCell(std::string_view text) {
  std::string cell;
  for (size_t at = 0; at < text.size(); ++at) {
    if ((at == 0 || Among(text[at - 1], ";\t\r\n")) && IsFormula(text.substr(at))) cell += '\'';
    cell.append(text[at] == '"' ? 2 : 1, text[at]);
  }
  return cell.find_first_of(",;\t\r\n\"") == std::string::npos ? cell : '"' + cell + '"';
}

}  // namespace weir
