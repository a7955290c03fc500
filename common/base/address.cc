#include "common/base/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <memory>

#include "common/base/process.h"

namespace weir {
namespace {

bool IsHost(const std::string& host, bool bracketed) {
  in6_addr unused{};
  if (bracketed) return inet_pton(AF_INET6, host.c_str(), &unused) == 1;
  return !host.empty() && std::ranges::all_of(host, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  });
}

int BoundPort(int socket) {
  sockaddr_in6 bound{};  // the port is at the same offset in both families
  socklen_t size = sizeof(bound);
  getsockname(socket, reinterpret_cast<sockaddr*>(&bound), &size);
  return ntohs(bound.sin6_port);
}

}  // namespace

StatusOr<Address> Address::Parse(std::string_view text) {
  const size_t colon = std::min(text.rfind(':'), text.size());
  std::string_view host = text.substr(0, colon);
  const std::string_view port = text.substr(std::min(colon + 1, text.size()));
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);

  Address address{std::string(host)};
  const auto [end, error] = std::from_chars(port.begin(), port.end(), address.port);
  if (!IsHost(address.host, bracketed) || error != std::errc() || end != port.end() ||
      address.port < 1 || address.port > 65535) {
    return Invalid("'{}' is not HOST:PORT or [IPV6]:PORT with a port from 1 to 65535", text);
  }
  return address;
}

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

bool Address::IsLoopback() const {
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == 127;
  if (inet_pton(AF_INET6, host.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return host == "localhost";
}

bool Resolves(const Address& address) {
  addrinfo* found = nullptr;
  if (getaddrinfo(address.host.c_str(), nullptr, nullptr, &found) != 0) return false;
  freeaddrinfo(found);
  return true;
}

Address Advertised(const Address& bound, const Address& peer) {
  if (bound.host != "0.0.0.0" && bound.host != "::") return bound;
  const addrinfo hints{.ai_family = bound.host == "::" ? AF_UNSPEC : AF_INET,
                       .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(peer.host.c_str(), std::to_string(peer.port).c_str(), &hints, &found) != 0)
    return {HostName(), bound.port};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  // Connecting a UDP socket sends nothing, but makes the kernel choose the local address.
  const Descriptor route(socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> host{};
  const bool known =
      connect(route.get(), found->ai_addr, found->ai_addrlen) == 0 &&
      getsockname(route.get(), own, &size) == 0 &&
      getnameinfo(own, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) == 0;
  return {known ? host.data() : HostName(), bound.port};
}

StatusOr<ReservedPort> ReservePort(const Address& address) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int error = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found)) {
    return Invalid("cannot listen on {}: {}", address.ToString(), gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);

  std::string cause;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    Descriptor bound(socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    if (bound.valid() && setsockopt(bound.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
        bind(bound.get(), entry->ai_addr, entry->ai_addrlen) == 0) {
      Address actual{address.host, BoundPort(bound.get())};
      return ReservedPort{std::move(bound), std::move(actual)};
    }
    if (errno == EADDRINUSE) {
      return Invalid("cannot listen on {}: the port is already in use", address.ToString());
    }
    cause = errno == EADDRNOTAVAIL ? "this machine does not have that address" : SystemError();
  }
  return Invalid("cannot listen on {}: {}", address.ToString(), cause);
}

}  // namespace weir
