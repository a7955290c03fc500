#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/rpc/tls/openssl.h"

namespace weir {

// `path` is for the message. A success has at least one certificate.
StatusOr<std::vector<Owned<X509>>> ParseCertificates(const std::string& pem,
                                                     const std::string& path);
// Never asks for a passphrase.
StatusOr<Owned<EVP_PKEY>> ParseKey(const std::string& pem, const std::string& path);
StatusOr<std::string> ReadPem(const std::string& path);

std::string ToPem(X509* certificate);
std::string ToPem(EVP_PKEY* key);

// "2030-01-31 12:00 UTC"
std::string DateOf(const ASN1_TIME* time);

}  // namespace weir
