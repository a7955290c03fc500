// Owned<T> is a unique_ptr that frees an OpenSSL object with the right function.
#pragma once

#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <memory>

namespace weir {

struct OpenSslFree {
  void operator()(BIO* each) const { BIO_free(each); }
  void operator()(BIGNUM* each) const { BN_free(each); }
  void operator()(EVP_PKEY* each) const { EVP_PKEY_free(each); }
  void operator()(SSL* each) const { SSL_free(each); }
  void operator()(SSL_CTX* each) const { SSL_CTX_free(each); }
  void operator()(X509* each) const { X509_free(each); }
  void operator()(X509_EXTENSION* each) const { X509_EXTENSION_free(each); }
  void operator()(X509_STORE_CTX* each) const { X509_STORE_CTX_free(each); }
};

template <typename T>
using Owned = std::unique_ptr<T, OpenSslFree>;

}  // namespace weir
