#include "peer/relay/relay_daemon.h"

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/rpc/listener.h"
#include "common/rpc/tls/credentials.h"
#include "common/telemetry/metrics/metrics_server.h"
#include "common/telemetry/report/trace.h"
#include "peer/relay/relay.h"
#include "server/control/job_stats.h"

namespace weir {
namespace {

constexpr double kRelayTickSeconds = 0.05;
constexpr double kRelayCloseSeconds = 2;

// All of the relay's work happens on the thread that calls Serve.
class RelayDaemon final : private Queries {
 public:
  RelayDaemon(const Job& job, const RelayOptions& options)
      : job_(job),
        options_(options),
        name_(options.name.empty() ? Address{HostName(), options.listen.port}.ToString()
                                   : options.name),
        device_(options.threads),
        transport_(job, job.cluster.step_timeout_seconds),
        relay_(job, UniqueId(), {name_, HostName()}, device_) {}

  Status Open() {
    WEIR_TRY(CheckSecurity(job_, Role::kServer, options_.listen));
    trace_ = Trace::Open(options_.trace, "relay " + name_);
    WEIR_ASSIGN(listener_, Listener::Start(job_, options_.listen, transport_, *this));
    WEIR_ASSIGN(metrics_, MetricsServer::Start(options_.metrics, job_.security));
    LogInfo("relay {} listens on {}; metrics at {}://{}/metrics", name_, options_.listen.ToString(),
            job_.security.metrics_scheme(), metrics_->address().ToString());
    return OkStatus();
  }

  Status Serve() {
    for (double next_tick = 0; !relay_.outcome();) {
      const std::optional<Envelope> envelope = transport_.Receive(kRelayTickSeconds);
      const double now = Now();
      if (envelope) relay_.Handle(*envelope, now);
      if (now >= next_tick) relay_.Tick(now);
      if (LeaveRequested()) relay_.Leave();
      if (envelope) AllowPayloads(envelope->message);
      SendOutbox();
      busy_seconds_ += Now() - now;
      if (trace_)
        trace_->Span(envelope && envelope->peer < kFirstCaller ? "down" : "up", Now() - now);
      if (now < next_tick) continue;
      next_tick = now + kRelayTickSeconds;
      Observe();
    }
    transport_.Close(relay_.outcome().value().ok() ? job_.cluster.worker_timeout_seconds
                                                   : kRelayCloseSeconds);
    if (relay_.outcome().value().ok()) LogInfo("the job has ended");
    return relay_.outcome().value();
  }

 private:
  // The relay's first worker may have the wrong model, so the largest of any worker's sets the
  // limit.
  void AllowPayloads(const Message& message) {
    const auto* hello = std::get_if<Hello>(&message);
    if (hello == nullptr || !hello->manifest || !Validate(*hello->manifest).ok() ||
        hello->manifest->parameters() <= most_parameters_)
      return;
    most_parameters_ = hello->manifest->parameters();
    transport_.AllowPayloads(*hello->manifest);
  }

  void SendOutbox() {
    Outbox outbox = relay_.TakeOutbox();
    for (const Outbox::Note& note : outbox.notes)
      LogLine(note.warning ? LogLevel::kWarning : LogLevel::kInfo, note.text);
    for (Envelope& envelope : outbox.messages) transport_.Send(std::move(envelope));
  }

  TrainingMeasures Measures() {
    TrainingMeasures measures = relay_.Measures();
    const Traffic traffic = transport_.dialled_traffic();
    measures.bytes_pushed = traffic.sent;
    measures.bytes_pulled = traffic.received;
    return measures;
  }

  void Observe() {
    std::vector<Metric> metrics = ToMetrics(Measures());
    metrics.push_back({"weir_relay_busy_seconds_total",
                       "Time spent summing pushes and passing messages on.", busy_seconds_});
    metrics.push_back({"weir_relay_workers", "Workers that go through this relay.",
                       static_cast<double>(relay_.workers().size())});
    metrics_->Publish(std::move(metrics), /*ready=*/!relay_.outcome());
  }

  JobStatus GetStatus() override {
    const TrainingMeasures measures = Measures();
    const std::string whom = relay_.WaitingFor();
    JobStatus status{.name = job_.name,
                     .state = whom.empty() ? "running" : "waiting",
                     .waiting_for = whom,
                     .mode = std::string(NameOf(job_.consistency.mode)),
                     .steps = measures.steps,
                     .samples = measures.samples,
                     .bytes_pushed = measures.bytes_pushed,
                     .bytes_pulled = measures.bytes_pulled};
    for (const auto& [worker, report] : relay_.workers())
      status.workers.push_back(ToWorkerStatus(worker, report, "relayed"));
    return status;
  }

  static Status NoShard() { return Invalid("it is a relay; ask shard 0"); }
  StatusOr<Description> Describe() override { return NoShard(); }
  StatusOr<Weights> GetBlock(uint64_t /*run_id*/, size_t /*block*/) override { return NoShard(); }
  void Stop(const std::string& /*reason*/, StopCallback answer) override { answer(NoShard()); }

  const Job& job_;
  const RelayOptions& options_;
  std::string name_;
  CpuDevice device_;
  GrpcTransport transport_;
  Relay relay_;
  std::unique_ptr<Trace> trace_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<MetricsServer> metrics_;
  int64_t most_parameters_ = 0;
  double busy_seconds_ = 0;
};

}  // namespace

Status RunRelay(const Job& job, const RelayOptions& options) {
  RelayDaemon daemon(job, options);
  WEIR_TRY(daemon.Open());
  return daemon.Serve();
}

}  // namespace weir
