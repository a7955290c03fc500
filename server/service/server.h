// The server daemon: a Node behind gRPC, with its files, metrics and signals.
#pragma once

#include <optional>

#include "common/job/job.h"
#include "server/service/resume.h"

namespace weir {

struct ServerOptions {
  int shard = 0;
  int threads = 0;                // 0: one for each usable core
  std::optional<Address> listen;  // instead of the shard's entry in cluster.servers
  Address metrics;
  std::string trace;  // empty: none
  StartOptions start;
  bool cold = false;  // do not wait for daemons of an earlier run, because none is alive
};

// Runs the server until the job ends or this process leaves it. Before it returns, it waits a
// bounded time for its last messages to reach the peers.
Status RunServer(const Job& job, const ServerOptions& options);

}  // namespace weir
