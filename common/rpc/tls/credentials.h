// The files in security.dir. docs/security.md describes them.
#pragma once

#include <optional>

#include "common/job/job.h"

namespace weir {

// It is also the files' stem.
enum class Role : uint8_t { kServer, kWorker };
constexpr auto Names(Role) { return NameList("server", "worker"); }

// As PEM.
struct Credentials {
  std::string authority;
  std::string chain;
  std::string key;
};

// Without a role, they are a worker's if the folder has them, and else a server's.
StatusOr<Credentials> ReadCredentials(const SecuritySpec& security, std::optional<Role> role);

// Fails as bad input, with the cause, if peers that have the same authority would refuse them
// today. Warns if they expire soon.
Status CheckCredentials(const SecuritySpec& security, std::optional<Role> role);

// What a process needs before it listens or calls. Without TLS, the job has to say `security.mode:
// none`, or to have all of its servers, and `other` if given, on loopback.
Status CheckSecurity(const Job& job, std::optional<Role> role = std::nullopt,
                     const std::optional<Address>& other = std::nullopt);

}  // namespace weir
