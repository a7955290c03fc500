#pragma once

#include "common/rpc/tls/credentials.h"

namespace weir {

inline constexpr int kUsualCertificateDays = 730;

// Makes a server's and a worker's credentials in `folder`, and an authority unless the folder has
// one. Those that are there are replaced only with `renew`. Returns when the new ones expire.
StatusOr<std::string> IssueCredentials(const std::string& folder, const std::string& server_name,
                                       int days, bool renew);

}  // namespace weir
