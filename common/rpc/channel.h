// gRPC's settings and credentials. Only files in this folder include gRPC's headers.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <memory>

#include "common/job/job.h"

namespace weir {

// Connects when first used, and keeps trying five times a second. The credentials are read anew for
// each channel.
StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const Job& job, const Address& address);

// `bound_port` is 0 after BuildAndStart if the address could not be bound.
Status ConfigureServer(const Job& job, const Address& listen, grpc::ServerBuilder& builder,
                       int* bound_port);

inline std::chrono::system_clock::time_point DeadlineIn(double seconds) {
  return std::chrono::system_clock::now() +
         std::chrono::milliseconds(static_cast<int64_t>(1e3 * seconds));
}

}  // namespace weir
