// Reads and writes certificates and keys as PEM text.
#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/rpc/tls/openssl.h"

namespace weir {

// Returns the certificates in `pem`, and fails if there is none. `path` is used only in the
// message.
StatusOr<std::vector<Owned<X509>>> ParseCertificates(const std::string& pem,
                                                     const std::string& path);
// Returns the private key in `pem`. It fails for an encrypted key and never asks for a passphrase.
StatusOr<Owned<EVP_PKEY>> ParseKey(const std::string& pem, const std::string& path);
StatusOr<std::string> ReadPem(const std::string& path);

std::string ToPem(X509* certificate);
std::string ToPem(EVP_PKEY* key);

// Formats a time as in "2030-01-31 12:00 UTC".
std::string DateOf(const ASN1_TIME* time);

}  // namespace weir
