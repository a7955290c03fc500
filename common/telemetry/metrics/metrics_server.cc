#include "common/telemetry/metrics/metrics_server.h"

#include <httplib.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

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
    if (!metric.subject.empty()) series.label.push_back({"name", metric.subject});
  }
  return prometheus::TextSerializer().Serialize(families);
}

StatusOr<std::unique_ptr<httplib::Server>> MakeHttpServer(const SecuritySpec& security) {
  if (!security.metrics_tls) return std::make_unique<httplib::Server>();
  const std::string stem = security.dir + "/metrics";
  auto server =
      std::make_unique<httplib::SSLServer>((stem + ".pem").c_str(), (stem + ".key").c_str());
  if (server->is_valid()) return server;
  return Invalid(
      "security.metrics_tls: {0}.pem and {0}.key are missing, or are no pair; `weir certs --renew` "
      "makes them",
      stem);
}

}  // namespace

MetricsServer::MetricsServer(Address address, std::unique_ptr<httplib::Server> http)
    : address_(std::move(address)), http_(std::move(http)) {
  // These timeouts limit how long a stalled client can occupy a thread or delay the daemon's exit.
  http_->new_task_queue = [] { return new httplib::ThreadPool(3); };
  http_->set_keep_alive_max_count(1)
      .set_keep_alive_timeout(1)
      .set_read_timeout(1)
      .set_write_timeout(1)
      .set_payload_max_length(0);
  // httplib's default options would let another process listen on the same port.
  http_->set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
  http_->Get("/metrics", [this](const httplib::Request&, httplib::Response& response) {
    const absl::MutexLock lock(&mutex_);
    response.set_content(Serialize(metrics_), "text/plain; version=0.0.4; charset=utf-8");
  });
  http_->Get("/healthz", [](const httplib::Request&, httplib::Response& response) {
    response.set_content("ok\n", "text/plain");
  });
  http_->Get("/readyz", [this](const httplib::Request&, httplib::Response& response) {
    const absl::MutexLock lock(&mutex_);
    response.status = ready_ ? 200 : 503;
    response.set_content(ready_ ? "ready\n" : "not ready\n", "text/plain");
  });
  http_->Get("/[a-z.]{0,20}", [this](const httplib::Request& request, httplib::Response& response) {
    absl::ReleasableMutexLock lock(&mutex_);
    const auto found = pages_.find(request.path);
    response.status = found == pages_.end() ? 404 : 200;
    if (found == pages_.end()) return;
    const Page page = found->second;
    lock.Release();
    response.set_content(page.make(), page.type);
  });
}

StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const Address& address,
                                                              const SecuritySpec& security) {
  const StatusOr<ReservedPort> port = ReservePort(address);
  WEIR_TRY(Within("metrics", port.status()));
  WEIR_ASSIGN(std::unique_ptr<httplib::Server> made, MakeHttpServer(security));
  std::unique_ptr<MetricsServer> server(new MetricsServer(port->address, std::move(made)));
  httplib::Server& http = *server->http_;
  if (!http.bind_to_port(address.host, port->address.port)) {
    return Invalid("metrics: cannot listen on {}: {}", port->address.ToString(), SystemError());
  }
  server->serving_ = std::async(std::launch::async, [&http] { return http.listen_after_bind(); });
  return server;
}

MetricsServer::~MetricsServer() {
  if (!serving_.valid()) return;
  // stop() has no effect before the thread has begun to listen, and may be called only once after
  // that, so wait until the server runs or has failed.
  while (!http_->is_running() &&
         serving_.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
  }
  http_->stop();
  serving_.wait();
}

void MetricsServer::Publish(std::vector<Metric> metrics, bool ready, Pages pages) {
  const absl::MutexLock lock(&mutex_);
  metrics_ = std::move(metrics);
  ready_ = ready;
  pages_ = std::move(pages);
}

}  // namespace weir
