// Creates a job's certificate authority and certificates, for `weir certs`.
#pragma once

#include "common/rpc/tls/credentials.h"

namespace weir {

inline constexpr int kUsualCertificateDays = 730;

// Writes a server's and a worker's certificate and key into `folder`. It also creates a certificate
// authority there, unless the folder has one. Existing credentials are replaced only with `renew`.
// Returns the date on which the new certificates expire.
StatusOr<std::string> IssueCredentials(const std::string& folder, const std::string& server_name,
                                       int days, bool renew);

}  // namespace weir
