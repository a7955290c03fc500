#pragma once

#include <functional>

#include "common/rpc/tls/credentials.h"

namespace weir {

// Returns why this process cannot connect to the server at `address` if the reason is security, and
// otherwise returns nothing. gRPC does not report such reasons, so this function makes up to two
// TLS handshakes of its own. Each lasts at most a second, or until `give_up` returns true.
std::optional<std::string> DiagnoseSecurity(const SecuritySpec& security, const Address& address,
                                            const std::function<bool()>& give_up = nullptr);

}  // namespace weir
