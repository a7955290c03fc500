#pragma once

#include <functional>

#include "common/rpc/tls/credentials.h"

namespace weir {

// Why this process and the server at `address` cannot talk, if security is the reason; gRPC does
// not tell. It makes handshakes of its own, each for at most a second or until `give_up`.
std::optional<std::string> DiagnoseSecurity(const SecuritySpec& security, const Address& address,
                                            const std::function<bool()>& give_up = nullptr);

}  // namespace weir
