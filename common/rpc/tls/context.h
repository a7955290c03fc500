#pragma once

#include "common/rpc/tls/credentials.h"
#include "common/rpc/tls/openssl.h"

namespace weir {

// A caller's context that has these credentials. The paths are for messages.
StatusOr<Owned<SSL_CTX>> MakeContext(const Credentials& credentials,
                                     const std::string& authority_path, const std::string& stem);

// What follows the certificate's name in a sentence. `error` is an X509_V_ERR.
std::string DescribeFault(int64_t error, const X509* certificate, const std::string& server_name);

}  // namespace weir
