#pragma once

#include <string>

namespace weir {

// Returns the lines of a history file that are worth keeping. If it has more than 500 `progress`
// lines, or more than 2,000 of another event, that many are kept, evenly spread over the training
// time. The first and the last line of each event always stay.
std::string ThinnedHistory(const std::string& path);

}  // namespace weir
