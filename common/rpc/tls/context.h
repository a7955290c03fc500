#pragma once

#include "common/rpc/tls/credentials.h"
#include "common/rpc/tls/openssl.h"

namespace weir {

// Returns an OpenSSL client context with these credentials. `authority_path` and `stem`, the path
// of the .pem and .key files without the extension, are used only in messages.
StatusOr<Owned<SSL_CTX>> MakeContext(const Credentials& credentials,
                                     const std::string& authority_path, const std::string& stem);

// Describes an X509_V_ERR code. The text continues a sentence whose subject is the certificate, as
// in "expired on ...".
std::string DescribeFault(int64_t error, const X509* certificate, const std::string& server_name);

}  // namespace weir
