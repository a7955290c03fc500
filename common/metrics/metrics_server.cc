#include "common/metrics/metrics_server.h"

#include <civetweb.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <array>

namespace weir {
namespace {

std::string Serialize(const std::vector<Metric>& metrics) {
  std::vector<prometheus::MetricFamily> families;
  for (const Metric& metric : metrics) {
    if (families.empty() || families.back().name != metric.name) {
      const bool counter = metric.name.ends_with("_total");
      families.push_back(
          {std::string(metric.name), std::string(metric.help),
           counter ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge});
    }
    prometheus::ClientMetric& series = families.back().metric.emplace_back();
    series.counter.value = series.gauge.value = metric.value;
    if (!metric.phase.empty()) series.label.push_back({"phase", std::string(metric.phase)});
  }
  return prometheus::TextSerializer().Serialize(families);
}

int Reply(mg_connection* connection, int code, const std::string& body) {
  std::string reply = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
      "Content-Length: {}\r\nConnection: close\r\n\r\n",
      code, mg_get_response_code_text(connection, code), body.size());
  if (std::string_view(mg_get_request_info(connection)->request_method) != "HEAD") reply += body;
  mg_write(connection, reply.data(), reply.size());
  return code;
}

}  // namespace

StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const Address& address) {
  const StatusOr<ReservedPort> port = ReservePort(address);
  WEIR_TRY(Within("metrics", port.status()));
  std::unique_ptr<MetricsServer> server(new MetricsServer);
  server->address_ = port->address;

  const std::string listen = server->address_.ToString();
  std::array<const char*, 7> options = {"listening_ports",    listen.c_str(), "num_threads", "2",
                                        "request_timeout_ms", "2000",         nullptr};
  mg_callbacks callbacks{};
  callbacks.begin_request = [](mg_connection* connection) {
    void* self = mg_get_request_info(connection)->user_data;
    return static_cast<MetricsServer*>(self)->Answer(connection);
  };
  server->context_ = mg_start(&callbacks, server.get(), options.data());
  if (server->context_ == nullptr) return Invalid("metrics: cannot listen on {}", listen);
  return server;
}

MetricsServer::~MetricsServer() {
  if (context_ != nullptr) mg_stop(context_);
}

void MetricsServer::Publish(std::vector<Metric> metrics, bool ready) {
  const absl::MutexLock lock(&mutex_);
  metrics_ = std::move(metrics);
  ready_ = ready;
}

int MetricsServer::Answer(mg_connection* connection) {
  absl::ReleasableMutexLock lock(&mutex_);
  const std::vector<Metric> metrics = metrics_;
  const bool ready = ready_;
  lock.Release();

  const char* uri = mg_get_request_info(connection)->local_uri;
  const std::string_view path = uri != nullptr ? uri : "";
  if (path == "/metrics") return Reply(connection, 200, Serialize(metrics));
  if (path == "/healthz") return Reply(connection, 200, "ok\n");
  if (path != "/readyz") return Reply(connection, 404, "try /metrics, /healthz or /readyz\n");
  return ready ? Reply(connection, 200, "ready\n") : Reply(connection, 503, "not ready\n");
}

}  // namespace weir
