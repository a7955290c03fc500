// The server daemon: a Node behind gRPC, with its files, metrics and signals.
#pragma once

#include <optional>

#include "common/job/job.h"

namespace weir {

struct ServerOptions {
  int shard = 0;
  int threads = 0;                // 0: one for each usable core
  std::optional<Address> listen;  // instead of the shard's entry in cluster.servers
  Address metrics;
  std::string trace;  // empty: none
  bool restart = false;
  bool cold = false;  // no daemon of an earlier run is alive, so none is waited for
};

// Returns when the job has ended, or this process has left it, and the peers know or have had their
// time to hear it.
Status RunServer(const Job& job, const ServerOptions& options);

}  // namespace weir
