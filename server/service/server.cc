#include "server/service/server.h"

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/device/cpu_device.h"
#include "common/metrics/metrics_server.h"
#include "common/protocol/ending.h"
#include "common/report/output_folder.h"
#include "common/report/status_text.h"
#include "common/rpc/control.h"
#include "common/rpc/listener.h"
#include "server/core/node.h"

namespace weir {
namespace {

constexpr double kTickSeconds = 0.1;
constexpr double kLogSeconds = 10;
constexpr double kFailureFarewellSeconds = 2;

// All of the node's work happens on the thread that calls Serve.
class Server final : private Queries {
 public:
  Server(const Job& job, int shard, int threads)
      : job_(job),
        shard_(shard),
        device_(threads),
        node_(job, shard, UniqueId(), device_),
        hub_(job.cluster.worker_timeout_seconds, job.cluster.step_timeout_seconds) {}

  Status Open(const ServerOptions& options) {
    const Address listen = options.listen.value_or(job_.cluster.servers[shard_]);
    WEIR_ASSIGN(listener_, Listener::Start(job_, listen, hub_, *this));
    WEIR_ASSIGN(metrics_, MetricsServer::Start(options.metrics));
    if (shard_ == 0) {
      WEIR_ASSIGN(OutputFolder output, OutputFolder::Claim(job_.output, options.restart));
      output_.emplace(std::move(output));
      WEIR_TRY(output_->WriteEndpoints(job_.cluster.servers, metrics_->address().ToString()));
    } else {
      WEIR_TRY(hub_.Dial(job_, 0));
    }
    LogInfo("shard {} of {} listens on {}; metrics at http://{}/metrics", shard_,
            job_.cluster.shards, listen.ToString(), metrics_->address().ToString());
    return OkStatus();
  }

  Status Serve() {
    for (double next_tick = 0; node_.phase() != Node::Phase::kEnded; Act()) {
      const std::optional<Envelope> envelope = hub_.Receive(kTickSeconds);
      // Checked first: Ctrl-C reaches the workers too, and their leaving is not the cause.
      if (LeaveRequested()) node_.Finish(ToldToLeave());
      const double now = Now();
      if (envelope) node_.Handle(*envelope, now);
      if (node_.phase() == Node::Phase::kSaving) node_.Finish(Save());
      busy_seconds_ += Now() - now;
      if (now < next_tick) continue;
      next_tick = now + kTickSeconds;
      node_.Tick(now);
      Observe(now);
    }
    const Status& outcome = node_.outcome();
    if (output_ && started_ && !outcome.ok()) Warn(output_->WriteSummary(node_.Summary(outcome)));
    hub_.Close(outcome.ok() ? job_.cluster.worker_timeout_seconds : kFailureFarewellSeconds);
    return outcome;
  }

 private:
  // A full disk is no reason to stop training.
  static void Warn(const Status& status) {
    if (!status.ok()) LogWarning("{}", Reason(status));
  }

  void Act() {
    if (!started_ && node_.Describe().ok()) OnStart();
    Node::Actions actions = node_.TakeActions();
    for (Envelope& envelope : actions.messages) hub_.Send(std::move(envelope));
    for (const std::string& line : actions.history) Warn(output_->AppendHistory(line));
    for (const std::string& warning : actions.warnings) LogWarning("{}", warning);
  }

  void OnStart() {
    started_ = true;
    hub_.AllowPayloads(node_.Describe()->manifest);
    if (output_) Warn(output_->Begin());
    LogInfo("the job has started");
  }

  // The model, then the summary; only then do the peers hear that the job is over.
  Status Save() {
    WEIR_ASSIGN(const Description description, node_.Describe());
    const std::string path = OutputFolder::ModelPath(job_.output);
    const Status written = GatherModel(
        job_, description, path, [&](size_t id) { return node_.ReadBlock(description.run_id, id); },
        [this] { hub_.StillWorking(); });
    if (!written.ok()) return Failed("{}", Reason(written));
    LogInfo("wrote {}", path);
    return output_->WriteSummary(node_.Summary(OkStatus()));
  }

  void Observe(double now) {
    TrainingMeasures measures = node_.Measures();
    const Traffic traffic = hub_.traffic();
    measures.bytes_pushed = traffic.received;
    measures.bytes_pulled = traffic.sent;
    std::vector<Metric> metrics = ToMetrics(measures);
    metrics.push_back(
        {"weir_shard_busy_seconds_total", "Time spent folding and publishing.", busy_seconds_});
    const JobStatus status = node_.status();
    metrics.push_back(
        {"weir_workers", "Workers in the job.", static_cast<double>(status.workers.size())});
    if (status.test_loss)
      metrics.push_back({"weir_test_loss", "Latest test loss.", *status.test_loss});
    if (status.test_accuracy) {
      metrics.push_back(
          {"weir_test_accuracy_ratio", "Latest test accuracy.", *status.test_accuracy});
    }
    metrics_->Publish(std::move(metrics), /*ready=*/node_.phase() != Node::Phase::kEnded);
    if (now < next_log_ || (shard_ != 0 && started_)) return;
    next_log_ = now + kLogSeconds;
    LogInfo("{}", ProgressLine(status));
  }

  JobStatus GetStatus() override { return node_.status(); }
  StatusOr<Description> Describe() override { return node_.Describe(); }
  StatusOr<BlockData> GetBlock(uint64_t run_id, size_t block) override {
    return node_.ReadBlock(run_id, block);
  }

  const Job& job_;
  int shard_;
  CpuDevice device_;
  Node node_;
  Hub hub_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<MetricsServer> metrics_;
  std::optional<OutputFolder> output_;  // on shard 0
  bool started_ = false;
  double busy_seconds_ = 0;
  double next_log_ = 0;
};

}  // namespace

Status RunServer(const Job& job, const ServerOptions& options) {
  Server server(job, options.shard, options.threads);
  WEIR_TRY(server.Open(options));
  return server.Serve();
}

}  // namespace weir
