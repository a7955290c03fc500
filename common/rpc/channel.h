// Configures gRPC's channels and servers. Only files in common/rpc include gRPC's headers.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <memory>

#include "common/job/job.h"

namespace weir {

// Returns a channel that connects when it is first used, and retries about five times a second
// until it succeeds. Each call reads the credentials from their files again.
StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const Job& job, const Address& address);

// Gives `builder` the job's credentials, Weir's settings and the address to listen on. After
// BuildAndStart, *bound_port is the port, or 0 if the address could not be bound.
Status ConfigureServer(const Job& job, const Address& listen, grpc::ServerBuilder& builder,
                       int* bound_port);

inline std::chrono::system_clock::time_point DeadlineIn(double seconds) {
  return std::chrono::system_clock::now() +
         std::chrono::milliseconds(static_cast<int64_t>(1e3 * seconds));
}

}  // namespace weir
