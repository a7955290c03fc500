#include "common/rpc/tls/authority.h"

#include <filesystem>

#include "common/base/files.h"
#include "common/base/process.h"
#include "common/rpc/tls/pem.h"

namespace weir {
namespace {

constexpr int kAuthorityDays = 40 * 365;

struct CertificateAndKey {
  Owned<X509> certificate;
  Owned<EVP_PKEY> key;
};

using Extensions = std::vector<std::pair<int, std::string>>;

// Makes a new key and its certificate. If `issuer` is null, the certificate is self-signed.
StatusOr<CertificateAndKey> Issue(const std::string& name, int days, Extensions extensions,
                                  const CertificateAndKey* issuer) {
  CertificateAndKey made{Owned<X509>(X509_new()),
                         Owned<EVP_PKEY>(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"))};
  X509* certificate = made.certificate.get();
  const CertificateAndKey& signer = issuer != nullptr ? *issuer : made;
  const Owned<BIGNUM> serial(BN_new());
  bool done =
      made.key && BN_rand(serial.get(), 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
      BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(certificate)) != nullptr &&
      X509_set_version(certificate, X509_VERSION_3) == 1 &&
      X509_set_pubkey(certificate, made.key.get()) == 1 &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1,
                                 0) == 1 &&
      X509_set_issuer_name(certificate, X509_get_subject_name(signer.certificate.get())) == 1;
  // The certificate is valid from yesterday, for machines whose clocks are behind.
  X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, nullptr);
  X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, nullptr);
  X509V3_CTX context{};
  X509V3_set_ctx(&context, signer.certificate.get(), certificate, nullptr, nullptr, 0);
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  if (issuer != nullptr) extensions.emplace_back(NID_authority_key_identifier, "keyid,issuer");
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION> extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    done = done && extension && X509_add_ext(certificate, extension.get(), -1) == 1;
  }
  // Ed25519 has a built-in digest, and OpenSSL requires a null one for it.
  const EVP_MD* digest =
      done && EVP_PKEY_is_a(signer.key.get(), "ED25519") == 1 ? nullptr : EVP_sha256();
  if (!done || X509_sign(certificate, signer.key.get(), digest) <= 0)
    return Failed("OpenSSL cannot make the certificate of {}", name);
  return made;
}

Status Save(const CertificateAndKey& issued, const std::string& stem) {
  WEIR_TRY(WriteFile(stem + ".key", ToPem(issued.key.get()), kSecretFile));
  return WriteFile(stem + ".pem", ToPem(issued.certificate.get()));
}

StatusOr<CertificateAndKey> ReadAuthority(const std::string& stem) {
  WEIR_ASSIGN(const std::string text, ReadPem(stem + ".pem"));
  WEIR_ASSIGN(auto certificates, ParseCertificates(text, stem + ".pem"));
  const StatusOr<std::string> secret = ReadPem(stem + ".key");
  WEIR_TRY(Within("the authority's key is needed", secret.status()));
  WEIR_ASSIGN(Owned<EVP_PKEY> key, ParseKey(*secret, stem + ".key"));
  for (Owned<X509>& certificate : certificates) {
    if (X509_check_private_key(certificate.get(), key.get()) == 1)
      return CertificateAndKey{std::move(certificate), std::move(key)};
  }
  return Invalid("{0}.key is not the key of {0}.pem", stem);
}

// The random part of the name distinguishes one job's authority from another's.
StatusOr<CertificateAndKey> MakeAuthority(const std::string& stem) {
  WEIR_ASSIGN(CertificateAndKey authority,
              Issue(fmt::format("Weir job authority {:016x}", UniqueId()), kAuthorityDays,
                    {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                     {NID_key_usage, "critical,keyCertSign"}},
                    nullptr));
  WEIR_TRY(Save(authority, stem));
  return authority;
}

}  // namespace

StatusOr<std::string> IssueCredentials(const std::string& folder, const std::string& server_name,
                                       int days, bool renew) {
  if (std::error_code unused; renew && !std::filesystem::exists(folder, unused))
    return Invalid("--renew: there is no folder {}", folder);
  WEIR_ASSIGN(const Descriptor lock, LockFolder(folder, "--output", "weir command"));
  const auto has = [&](const std::string& stem) {
    std::error_code unused;
    return std::filesystem::exists(folder + stem + ".pem", unused) ||
           std::filesystem::exists(folder + stem + ".key", unused);
  };
  if (!renew && (has("/server") || has("/worker")))
    return Invalid("{} has credentials already; --renew replaces them under the same authority",
                   folder);
  WEIR_ASSIGN(const CertificateAndKey authority,
              renew || has("/ca") ? ReadAuthority(folder + "/ca") : MakeAuthority(folder + "/ca"));
  if (std::error_code unused; !std::filesystem::exists(folder + "/.gitignore", unused))
    WEIR_TRY(WriteFile(folder + "/.gitignore", "*.key\n"));
  std::string expiry;
  // The metrics port has its own key, so that a worker cannot pose as a shard.
  for (const auto& [stem, usage, name] : {std::tuple<const char*, const char*, std::string>(
                                              "server", "serverAuth,clientAuth", server_name),
                                          {"worker", "clientAuth", ""},
                                          {"metrics", "serverAuth", kMetricsServerName}}) {
    Extensions extensions = {{NID_basic_constraints, "critical,CA:FALSE"},
                             {NID_key_usage, "critical,digitalSignature"},
                             {NID_ext_key_usage, usage}};
    if (!name.empty()) extensions.emplace_back(NID_subject_alt_name, "DNS:" + name);
    WEIR_ASSIGN(const CertificateAndKey issued,
                Issue(fmt::format("Weir {}", stem), days, extensions, &authority));
    WEIR_TRY(Save(issued, fmt::format("{}/{}", folder, stem)));
    expiry = DateOf(X509_get0_notAfter(issued.certificate.get()));
  }
  return expiry;
}

}  // namespace weir
