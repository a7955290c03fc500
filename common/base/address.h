// Network addresses, and the ports on which daemons listen.
#pragma once

#include <string>
#include <string_view>

#include "common/base/files.h"
#include "common/base/status.h"

namespace weir {

struct Address {
  std::string host;  // a name, or an IPv4 or IPv6 address without brackets
  int port = 0;

  // Parses "host:port" or "[v6]:port". Fails as bad input unless the port is from 1 to 65535.
  static StatusOr<Address> Parse(std::string_view text);
  std::string ToString() const;

  // Returns true for a loopback IP address and for the name "localhost". It resolves no name,
  // because what a name resolves to can change after the check.
  bool IsLoopback() const;

  bool operator==(const Address&) const = default;
};

// Holds a port with a socket that is bound but does not listen. The kernel does not give this port
// to a process that asks for any free port, but a server that asks for it by number can bind it.
struct ReservedPort {
  Descriptor socket;
  Address address;
};

// Reserves the port of `address`, or any free port if that is 0. A failure says why nothing can
// listen at `address`.
StatusOr<ReservedPort> ReservePort(const Address& address);

// Returns whether the host's name resolves. It may block on a DNS lookup.
bool Resolves(const Address& address);

// Returns the address at which other machines can reach a socket that is bound to `bound`. If the
// host is 0.0.0.0 or ::, the result has this machine's address on the route to `peer`, or this
// machine's name if there is no route. Nothing is sent to `peer`.
Address Advertised(const Address& bound, const Address& peer);

}  // namespace weir
