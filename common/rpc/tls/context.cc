#include "common/rpc/tls/context.h"

#include <openssl/err.h>

#include "common/rpc/tls/pem.h"

namespace weir {

StatusOr<Owned<SSL_CTX>> MakeContext(const Credentials& credentials,
                                     const std::string& authority_path, const std::string& stem) {
  WEIR_ASSIGN(const auto roots, ParseCertificates(credentials.authority, authority_path));
  WEIR_ASSIGN(const auto chain, ParseCertificates(credentials.chain, stem + ".pem"));
  WEIR_ASSIGN(const Owned<EVP_PKEY> key, ParseKey(credentials.key, stem + ".key"));
  Owned<SSL_CTX> context(SSL_CTX_new(TLS_client_method()));
  for (const Owned<X509>& root : roots)
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), root.get());
  const bool usable = SSL_CTX_use_certificate(context.get(), chain[0].get()) == 1;
  for (size_t i = 1; i < chain.size(); ++i) SSL_CTX_add1_chain_cert(context.get(), chain[i].get());
  const bool paired = SSL_CTX_use_PrivateKey(context.get(), key.get()) == 1 &&
                      SSL_CTX_check_private_key(context.get()) == 1;
  ERR_clear_error();
  if (!usable) return Invalid("{}.pem is too weak, or of a kind that TLS cannot use", stem);
  if (!paired) return Invalid("{0}.key is not the key of {0}.pem", stem);
  return context;
}

std::string DescribeFault(int64_t error, const X509* certificate, const std::string& server_name) {
  switch (error) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return fmt::format("expired on {}; `weir certs --renew` replaces it",
                         DateOf(X509_get0_notAfter(certificate)));
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return fmt::format("is not valid until {}; check this machine's clock",
                         DateOf(X509_get0_notBefore(certificate)));
    case X509_V_ERR_HOSTNAME_MISMATCH:
      return fmt::format("is not for the name {}; set security.server_name to a name that it has",
                         server_name);
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
      return "is not from the authority in this machine's ca.pem, so one of them is another job's";
    default:
      return fmt::format("is not valid: {}", X509_verify_cert_error_string(error));
  }
}

}  // namespace weir
