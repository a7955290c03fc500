#include "common/rpc/tls/pem.h"

#include <openssl/err.h>

#include "common/base/files.h"

namespace weir {
namespace {

Owned<BIO> Reading(const std::string& text) {
  return Owned<BIO>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

template <typename Write>
std::string Written(Write write) {
  const Owned<BIO> out(BIO_new(BIO_s_mem()));
  Require(out && write(out.get()) == 1, "PEM can be written to memory");
  char* bytes = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(out.get(), &bytes));
  return {bytes, size};
}

}  // namespace

StatusOr<std::vector<Owned<X509>>> ParseCertificates(const std::string& pem,
                                                     const std::string& path) {
  std::vector<Owned<X509>> found;
  const Owned<BIO> in = Reading(pem);
  while (X509* next = PEM_read_bio_X509(in.get(), nullptr, NoPassphrase, nullptr))
    found.emplace_back(next);
  ERR_clear_error();
  if (found.empty()) return Invalid("{} has no certificate in PEM form", path);
  return found;
}

StatusOr<Owned<EVP_PKEY>> ParseKey(const std::string& pem, const std::string& path) {
  Owned<EVP_PKEY> key(PEM_read_bio_PrivateKey(Reading(pem).get(), nullptr, NoPassphrase, nullptr));
  ERR_clear_error();
  if (!key) return Invalid("{} has no private key in PEM form without a passphrase", path);
  return key;
}

StatusOr<std::string> ReadPem(const std::string& path) { return ReadFile(path, size_t{1} << 20); }

std::string ToPem(X509* certificate) {
  return Written([&](BIO* out) { return PEM_write_bio_X509(out, certificate); });
}

std::string ToPem(EVP_PKEY* key) {
  return Written([&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, key, nullptr, nullptr, 0, nullptr, nullptr);
  });
}

std::string DateOf(const ASN1_TIME* time) {
  tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return fmt::format("{}-{:02}-{:02} {:02}:{:02} UTC", 1900 + parts.tm_year, parts.tm_mon + 1,
                     parts.tm_mday, parts.tm_hour, parts.tm_min);
}

}  // namespace weir
