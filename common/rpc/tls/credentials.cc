#include "common/rpc/tls/credentials.h"

#include <openssl/err.h>

#include <filesystem>

#include "common/base/log.h"
#include "common/rpc/tls/context.h"
#include "common/rpc/tls/pem.h"

namespace weir {
namespace {

constexpr time_t kWarningSeconds = time_t{30} * 86400;

Role Choose(const SecuritySpec& security, std::optional<Role> role) {
  std::error_code unused;
  const auto has = [&](const char* file) {
    return std::filesystem::exists(security.dir + file, unused);
  };
  return role.value_or(!has("/worker.key") && has("/server.key") ? Role::kServer : Role::kWorker);
}

// OpenSSL checks the name and the purpose only if they are set.
Status Verify(SSL_CTX* context, int purpose, const std::string& name, const std::string& path) {
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(context, &chain);
  const Owned<X509_STORE_CTX> check(X509_STORE_CTX_new());
  X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context),
                      SSL_CTX_get0_certificate(context), chain);
  X509_STORE_CTX_set_purpose(check.get(), purpose);
  if (!name.empty())
    X509_VERIFY_PARAM_set1_host(X509_STORE_CTX_get0_param(check.get()), name.data(), name.size());
  if (X509_verify_cert(check.get()) == 1) return OkStatus();
  ERR_clear_error();
  const int error = X509_STORE_CTX_get_error(check.get());
  if (error == X509_V_ERR_INVALID_PURPOSE)
    return Invalid("{} lacks the extended key usage {}", path,
                   purpose == X509_PURPOSE_SSL_SERVER ? "serverAuth" : "clientAuth");
  return Invalid(
      "{} {}", X509_STORE_CTX_get_error_depth(check.get()) > 0 ? "the authority of " + path : path,
      DescribeFault(error, X509_STORE_CTX_get_current_cert(check.get()), name));
}

Status CheckFiles(const SecuritySpec& security, Role role) {
  WEIR_ASSIGN(const Credentials credentials, ReadCredentials(security, role));
  const std::string stem = fmt::format("{}/{}", security.dir, NameOf(role));
  WEIR_ASSIGN(const Owned<SSL_CTX> context,
              MakeContext(credentials, security.dir + "/ca.pem", stem));
  // A server's certificate must also be valid for a client, because shards connect to each other.
  WEIR_TRY(Verify(context.get(), X509_PURPOSE_SSL_CLIENT, "", stem + ".pem"));
  if (role == Role::kServer)
    WEIR_TRY(Verify(context.get(), X509_PURPOSE_SSL_SERVER, security.server_name, stem + ".pem"));
  const ASN1_TIME* end = X509_get0_notAfter(SSL_CTX_get0_certificate(context.get()));
  if (ASN1_TIME_cmp_time_t(end, time(nullptr) + kWarningSeconds) < 0)
    LogWarning("{}.pem expires on {}; `weir certs --renew` replaces it", stem, DateOf(end));
  return OkStatus();
}

}  // namespace

StatusOr<Credentials> ReadCredentials(const SecuritySpec& security, std::optional<Role> role) {
  const std::string stem = fmt::format("{}/{}", security.dir, NameOf(Choose(security, role)));
  Credentials credentials;
  WEIR_ASSIGN(credentials.authority, ReadPem(security.dir + "/ca.pem"));
  WEIR_ASSIGN(credentials.chain, ReadPem(stem + ".pem"));
  WEIR_ASSIGN(credentials.key, ReadPem(stem + ".key"));
  return credentials;
}

Status CheckCredentials(const SecuritySpec& security, std::optional<Role> role) {
  if (std::error_code error; !std::filesystem::exists(security.dir, error) && !error)
    return Invalid("security.dir: there is no folder {}; `weir certs` makes one", security.dir);
  return Within("security.dir", CheckFiles(security, Choose(security, role)));
}

Status CheckSecurity(const Job& job, std::optional<Role> role,
                     const std::optional<Address>& other) {
  if (job.security.tls()) return CheckCredentials(job.security, role);
  if (job.security.mode == SecurityMode::kNone) return OkStatus();
  constexpr const char* kAdvice =
      "make credentials with `weir certs JOB -o DIR` and set security.dir";
  if (job.security.metrics_tls) return Invalid("security.metrics_tls: {}", kAdvice);
  if (job.security.mode == SecurityMode::kTls)
    return Invalid("security.mode: for tls, {}", kAdvice);
  std::vector<Address> addresses = job.cluster.servers;
  if (job.cluster.relay) addresses.push_back(*job.cluster.relay);
  if (other) addresses.push_back(*other);
  for (const Address& address : addresses) {
    if (address.IsLoopback()) continue;
    return Invalid(
        "security: {} is not on loopback; {}, or on a network that you trust write `security: "
        "{{mode: none}}`",
        address.ToString(), kAdvice);
  }
  return OkStatus();
}

}  // namespace weir
