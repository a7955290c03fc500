#pragma once

#include <iostream>

#include "common/base/log.h"
#include "common/base/time.h"
#include "common/job/load.h"

namespace weir {

// The main function of a benchmark program. Calls `run` with the arguments after the program's
// name. If that fails, prints the reason and returns 1.
inline int RunBenchProgram(int count, char** words,
                           Status (*run)(const std::vector<std::string>& words)) {
  StartLog(LogLevel::kInfo);
  const Status outcome = run({words + 1, words + count});
  if (!outcome.ok()) std::cerr << outcome.message() << '\n';
  return outcome.ok() ? 0 : 1;
}

}  // namespace weir
