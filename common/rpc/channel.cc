#include "common/rpc/channel.h"

#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include "common/base/log.h"
#include "common/base/time.h"
#include "common/rpc/tls/credentials.h"

namespace weir {
namespace {

// Payloads are sent in pieces, so the largest gRPC message is a manifest with a shift and a scale
// for each of kMaxWidth inputs.
constexpr int kMaxMessageBytes = 8 * kMaxWidth + (16 << 20);

struct Setting {
  const char* name;
  int value;
};

// Without the bandwidth probe, gRPC 1.51 keeps a stream's flow-control window near 256 KiB whatever
// the lookahead, and a long link stays nearly empty. The probe is a ping of 17 bytes. gRPC sends it
// only while data arrives, and ever more rarely once its estimate has settled.
constexpr std::array kBothSides = {
    Setting{GRPC_ARG_HTTP2_BDP_PROBE, 1},
    Setting{GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 16 << 20},
    Setting{GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 1 << 20},
    Setting{GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, kMaxMessageBytes},
    Setting{GRPC_ARG_ENABLE_CHANNELZ, 0},
};

constexpr std::array kDialling = {
    Setting{GRPC_ARG_ENABLE_HTTP_PROXY, 0},
    Setting{GRPC_ARG_ENABLE_RETRIES, 0},
    Setting{GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100},
    Setting{GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 200},
    Setting{GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000},
    Setting{GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1},
};

// With this experiment, gRPC 1.51 opens its window to 16 MiB at once, which allows 1 Gbit/s over a
// round trip of 130 ms. Without it, the window takes seconds to grow that far. gRPC reads the
// variable when it first starts. It is then removed, so that no other gRPC in a script sees it.
void OpenWindowsAtOnce() {
  constexpr const char* kVariable = "GRPC_EXPERIMENTS";
  if (std::getenv(kVariable) != nullptr) return;
  setenv(kVariable, "memory_pressure_controller", /*replace=*/0);
  grpc_init();
  grpc_shutdown();
  unsetenv(kVariable);
}

// A caller learns by itself why its handshake failed, but a server hears of it only through gRPC's
// log. These are set once this process serves TLS.
std::atomic<bool> serves_tls = false;
std::atomic<double> next_handshake_warning = 0;

void WarnOfHandshake(const gpr_log_func_args& entry) {
  constexpr double kSecondsBetween = 60;
  if (!serves_tls || entry.severity != GPR_LOG_SEVERITY_ERROR ||
      !std::string_view(entry.file).ends_with("ssl_transport_security.cc"))
    return;
  const double now = Now();
  double due = next_handshake_warning;
  if (now < due || !next_handshake_warning.compare_exchange_strong(due, now + kSecondsBetween))
    return;
  LogWarning("a TLS handshake failed, which is logged at most once a minute: {}", entry.message);
}

// Makes the process-wide settings once. gRPC's own log lines go to the debug level, because they
// only repeat what Weir's errors say.
void PrepareGrpc() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Use the system's resolver, as the listening side does. gRPC's own resolver waits for a DNS
    // server that is down even when /etc/hosts has the name.
    setenv("GRPC_DNS_RESOLVER", "native", /*replace=*/0);
    gpr_set_log_function([](gpr_log_func_args* entry) {
      LogLine(LogLevel::kDebug, std::string("gRPC: ") + entry->message);
      WarnOfHandshake(*entry);
    });
    // Debian's Abseil enables deadlock detection, which unwinds the stack each time a mutex is
    // locked.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    OpenWindowsAtOnce();
  });
}

}  // namespace

StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const Job& job, const Address& address) {
  PrepareGrpc();
  grpc::ChannelArguments arguments;
  std::shared_ptr<grpc::ChannelCredentials> credentials;
  if (job.security.tls()) {
    WEIR_ASSIGN(const Credentials own, ReadCredentials(job.security, std::nullopt));
    credentials = grpc::SslCredentials({own.authority, own.key, own.chain});
    arguments.SetSslTargetNameOverride(job.security.server_name);
  } else {
    WEIR_TRY(CheckSecurity(job, std::nullopt, address));
    credentials = grpc::InsecureChannelCredentials();
  }
  for (const Setting& setting : kBothSides) arguments.SetInt(setting.name, setting.value);
  for (const Setting& setting : kDialling) arguments.SetInt(setting.name, setting.value);
  // The explicit scheme keeps gRPC from reading a host named `unix` as a Unix socket.
  return grpc::CreateCustomChannel("dns:///" + address.ToString(), credentials, arguments);
}

Status ConfigureServer(const Job& job, const Address& listen, grpc::ServerBuilder& builder,
                       int* bound_port) {
  PrepareGrpc();
  std::shared_ptr<grpc::ServerCredentials> credentials;
  if (job.security.tls()) {
    WEIR_ASSIGN(const Credentials own, ReadCredentials(job.security, Role::kServer));
    grpc::SslServerCredentialsOptions options(
        GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
    options.pem_root_certs = own.authority;
    options.pem_key_cert_pairs = {{own.key, own.chain}};
    credentials = grpc::SslServerCredentials(options);
    serves_tls = true;
  } else {
    WEIR_TRY(CheckSecurity(job, Role::kServer, listen));
    credentials = grpc::InsecureServerCredentials();
  }
  builder.AddChannelArgument(
      GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
      static_cast<int>(1e3 * std::clamp(job.cluster.worker_timeout_seconds, 10.0, 120.0)));
  for (const Setting& setting : kBothSides) builder.AddChannelArgument(setting.name, setting.value);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // With port reuse, an old server that is still running would share the port with its replacement.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddListeningPort(listen.ToString(), credentials, bound_port);
  grpc::EnableDefaultHealthCheckService(true);
  return OkStatus();
}

}  // namespace weir
