#pragma once

#include <string>
#include <string_view>

#include "common/base/files.h"
#include "common/base/status.h"

namespace weir {

struct Address {
  std::string host;  // a name, or an IPv4 or IPv6 address without brackets
  int port = 0;

  // Reads "host:port" or "[v6]:port".
  static StatusOr<Address> Parse(std::string_view text);
  std::string ToString() const;

  // Judged by spelling alone: what a name resolves to can change after the check.
  bool IsLoopback() const;

  bool operator==(const Address&) const = default;
};

// A socket that is bound but does not listen. The system gives its port to nobody who asks for a
// free one, while a server that names the port can still take it.
struct ReservedPort {
  Descriptor socket;
  Address address;
};

// Port 0 picks a free one. The failure says why nothing can listen at `address`.
StatusOr<ReservedPort> ReservePort(const Address& address);

bool Resolves(const Address& address);

// Where others can reach what is `bound`. For 0.0.0.0 or ::, that is this machine's address on the
// way to `peer`, or else its name. Nothing is sent.
Address Advertised(const Address& bound, const Address& peer);

}  // namespace weir
