// The relay daemon: a Relay behind gRPC, with its metrics and signals.
#pragma once

#include "common/job/job.h"

namespace weir {

struct RelayOptions {
  Address listen;
  std::string name;  // if empty, the host name and the port are used
  int threads = 0;   // 0: one for each usable core
  Address metrics;
  std::string trace;  // empty: none
};

// Runs the relay until the job ends or this process leaves it.
Status RunRelay(const Job& job, const RelayOptions& options);

}  // namespace weir
