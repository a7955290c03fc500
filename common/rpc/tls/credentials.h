// Reads and checks the TLS credentials in security.dir. docs/security.md describes the files.
#pragma once

#include <optional>

#include "common/job/job.h"

namespace weir {

// A role's name is also the name of its files, as in server.pem and server.key.
enum class Role : uint8_t { kServer, kWorker };
constexpr auto Names(Role) { return NameList("server", "worker"); }

// The authority's certificate, this process's certificate chain and its private key, as PEM text.
struct Credentials {
  std::string authority;
  std::string chain;
  std::string key;
};

// Reads a role's files. Without a role, it reads the worker's, or the server's if the folder has
// only a server's key.
StatusOr<Credentials> ReadCredentials(const SecuritySpec& security, std::optional<Role> role);

// Fails as bad input, and says why, if peers with the same authority would refuse these credentials
// today. Logs a warning if they expire within 30 days.
Status CheckCredentials(const SecuritySpec& security, std::optional<Role> role);

// Checks that this process may listen or connect. With TLS, it checks the credentials. Without TLS,
// the job must say `security.mode: none`, or else all its servers and `other` must be loopback
// addresses.
Status CheckSecurity(const Job& job, std::optional<Role> role = std::nullopt,
                     const std::optional<Address>& other = std::nullopt);

}  // namespace weir
