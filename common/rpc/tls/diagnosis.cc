#include "common/rpc/tls/diagnosis.h"

#include <netdb.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "common/base/time.h"
#include "common/rpc/tls/context.h"

namespace weir {
namespace {

constexpr double kHandshakeSeconds = 1;
constexpr int kPollMilliseconds = 20;

// One TLS handshake as a client. OpenSSL reads and writes memory buffers, which this class copies
// to and from the socket, because OpenSSL's own socket writes may raise SIGPIPE.
class Handshake {
 public:
  enum class Result : uint8_t { kDone, kFailed, kClosed, kSilent };

  Handshake(SSL_CTX* context, const std::function<bool()>& give_up)
      : give_up_(give_up), ssl_(SSL_new(context)) {
    constexpr std::array<unsigned char, 3> kHttp2 = {2, 'h', '2'};
    SSL_set_alpn_protos(ssl(), kHttp2.data(), kHttp2.size());
    SSL_set_bio(ssl(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  }
  ~Handshake() { ERR_clear_error(); }

  SSL* ssl() const { return ssl_.get(); }
  // A gRPC server without TLS sends an HTTP/2 SETTINGS frame as soon as a client connects.
  bool received_plain_grpc() const {
    return first_bytes_.size() > 3 && first_bytes_[0] == 0 && first_bytes_[3] == 4;
  }

  bool Connect(const Address& address) {
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found) !=
        0)
      return false;
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
    for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
      socket_ = Descriptor(socket(entry->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
      if (connect(socket_.get(), entry->ai_addr, entry->ai_addrlen) != 0 && errno != EINPROGRESS)
        continue;
      if (Await(POLLOUT) == POLLOUT) return true;
    }
    return false;
  }

  // Repeats `step`, an OpenSSL call, and exchanges bytes with the server until the call needs no
  // more.
  Result Drive(const std::function<int()>& step) {
    std::array<char, 16384> bytes{};
    while (true) {
      const int error = SSL_get_error(ssl(), step());
      for (int size = 0; (size = BIO_read(SSL_get_wbio(ssl()), bytes.data(), bytes.size())) > 0;)
        send(socket_.get(), bytes.data(), size, MSG_NOSIGNAL);
      if (error != SSL_ERROR_WANT_READ)
        return error == SSL_ERROR_NONE ? Result::kDone : Result::kFailed;
      if (Await(POLLIN) == 0) return Result::kSilent;
      const ssize_t size = recv(socket_.get(), bytes.data(), bytes.size(), 0);
      if (size <= 0) return Result::kClosed;
      if (first_bytes_.empty()) first_bytes_.assign(bytes.data(), size);
      BIO_write(SSL_get_rbio(ssl()), bytes.data(), static_cast<int>(size));
    }
  }

 private:
  int Await(int16_t events) const {
    pollfd wanted{socket_.get(), events, 0};
    while (Now() < end_ && !(give_up_ && give_up_()) && poll(&wanted, 1, kPollMilliseconds) <= 0) {
    }
    return wanted.revents;
  }

  const std::function<bool()>& give_up_;
  const double end_ = Now() + kHandshakeSeconds;
  Owned<SSL> ssl_;
  Descriptor socket_;
  std::string first_bytes_;
};

std::optional<std::string> DiagnoseOnce(SSL_CTX* context, const SecuritySpec& security,
                                        const Address& address,
                                        const std::function<bool()>& give_up) {
  using Result = Handshake::Result;
  Handshake handshake(context, give_up);
  SSL* ssl = handshake.ssl();
  SSL_set1_host(ssl, security.server_name.c_str());
  if (!handshake.Connect(address)) return std::nullopt;
  Result result = handshake.Drive([&] { return SSL_connect(ssl); });
  const X509* theirs = SSL_get0_peer_certificate(ssl);
  if (!security.tls()) {
    if (theirs == nullptr) return std::nullopt;
    return "it requires TLS; set security.dir to the job's credentials";
  }
  if (handshake.received_plain_grpc())
    return "it does not use TLS; give every daemon the same `security`";
  if (theirs == nullptr) return std::nullopt;
  if (const int64_t fault = SSL_get_verify_result(ssl); fault != X509_V_OK)
    return "the shard's certificate " + DescribeFault(fault, theirs, security.server_name);
  // In TLS 1.3, a client learns that its certificate was refused only when it reads after the
  // handshake.
  char first = 0;
  if (result == Result::kDone) result = handshake.Drive([&] { return SSL_read(ssl, &first, 1); });
  if (result == Result::kDone || result == Result::kSilent) return std::nullopt;
  return "it does not accept this machine's certificate, which has expired by its clock or is from "
         "another authority";
}

}  // namespace

std::optional<std::string> DiagnoseSecurity(const SecuritySpec& security, const Address& address,
                                            const std::function<bool()>& give_up) {
  StatusOr<Owned<SSL_CTX>> context = Owned<SSL_CTX>(SSL_CTX_new(TLS_client_method()));
  if (security.tls()) {
    const StatusOr<Credentials> credentials = ReadCredentials(security, std::nullopt);
    if (!credentials.ok()) return std::nullopt;
    context = MakeContext(*credentials, "", "");
    if (!context.ok()) return std::nullopt;
  }
  // Two attempts must agree, because a server that dies during a handshake looks like one that
  // refuses the certificate.
  std::optional<std::string> cause = DiagnoseOnce(context->get(), security, address, give_up);
  if (!cause || DiagnoseOnce(context->get(), security, address, give_up) != cause)
    return std::nullopt;
  return cause;
}

}  // namespace weir
