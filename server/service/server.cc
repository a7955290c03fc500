#include "server/service/server.h"

#include <absl/time/clock.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/checkpoint/table_export.h"
#include "common/params/device/cpu_device.h"
#include "common/params/model_file.h"
#include "common/protocol/ending.h"
#include "common/rpc/control.h"
#include "common/rpc/listener.h"
#include "common/rpc/tls/credentials.h"
#include "common/telemetry/metrics/metrics_server.h"
#include "common/telemetry/metrics/table_metrics.h"
#include "common/telemetry/report/output_folder.h"
#include "common/telemetry/report/status_text.h"
#include "common/telemetry/report/trace.h"
#include "server/node/node.h"
#include "server/service/best_model.h"
#include "server/service/job_monitor.h"
#include "server/service/mirror.h"
#include "server/service/resume.h"

namespace weir {
namespace {

constexpr double kTickSeconds = 0.05;
constexpr double kLongestTickSeconds = 0.4;  // below the most that a WaitTimer counts at once
constexpr double kLogSeconds = 10;
constexpr double kCloseAfterFailureSeconds = 2;

// Waits for the address to resolve. A machine's name may enter the DNS after its daemons start.
Status AwaitName(const Job& job, const Address& address) {
  for (PeerDeadline deadline; !Resolves(address); absl::SleepFor(absl::Milliseconds(250))) {
    if (LeaveRequested()) return ToldToLeave();
    const std::string whom = fmt::format("the name {} to resolve", address.host);
    deadline.Advance(Now());
    if (const std::optional<std::string> note = deadline.Note(whom)) LogInfo("{}", *note);
    WEIR_TRY(deadline.Check(job.cluster.start_timeout_seconds, whom));
  }
  return OkStatus();
}

bool IsPush(const Message& message) {
  const auto* bundle = std::get_if<Bundle>(&message);
  return std::holds_alternative<Push>(message) || std::holds_alternative<Piece>(message) ||
         std::holds_alternative<RowGradients>(message) || (bundle != nullptr && bundle->summed);
}

// All of the node's work happens on the thread that calls Serve.
class Server final : private Queries {
 public:
  Server(const Job& job, const ServerOptions& options)
      : job_(job),
        options_(options),
        device_(options.threads),
        transport_(job, job.cluster.step_timeout_seconds),
        disk_thread_([this] { transport_.Post([](bool /*running*/) {}); }),
        checkpoints_(OpenFolder(OutputFolder::CheckpointsPath(job.output),
                                [this] { transport_.StillWorking(); }),
                     job.checkpoint.keep, disk_thread_.executor()) {}

  Status Open() {
    const Address listen = options_.listen.value_or(job_.cluster.servers[options_.shard]);
    WEIR_TRY(CheckSecurity(job_, Role::kServer, listen));
    trace_ = Trace::Open(options_.trace, fmt::format("shard {}", options_.shard));
    WEIR_TRY(AwaitName(job_, listen));
    WEIR_ASSIGN(listener_, Listener::Start(job_, listen, transport_, *this));
    WEIR_ASSIGN(metrics_, MetricsServer::Start(options_.metrics, job_.security));
    OutputState output_state;
    if (options_.shard == 0) {
      WEIR_ASSIGN(OutputFolder output, OutputFolder::Claim(job_.output));
      output_.emplace(std::move(output));
      WEIR_ASSIGN(mirror_, Mirror::Open(job_));
      WEIR_ASSIGN(output_state, PrepareOutput(job_, options_.start, *mirror_));
      output_state.checkpoints = &checkpoints_;
      output_state.survivors = output_state.survivors && !options_.cold;
      WarnIfFailed(output_->WriteEndpoints(job_.cluster.servers, metrics_->address().ToString()));
    }
    const IdGenerator ids(UniqueId(),
                          absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()) - Now());
    node_ = std::make_unique<Node>(job_, options_.shard, ids, device_, std::move(output_state));
    LogInfo("shard {} of {} listens on {}; metrics at {}://{}/metrics", options_.shard,
            job_.cluster.shards, listen.ToString(), job_.security.metrics_scheme(),
            metrics_->address().ToString());
    return OkStatus();
  }

  Status Serve() {
    node_->Tick(Now());
    for (double next_tick = 0; !node_->outcome();) {
      const double asked = Now();
      const std::optional<Envelope> envelope = transport_.Receive(kTickSeconds);
      const double now = Now();
      if (LeaveRequested()) node_->Leave();
      if (envelope) node_->Handle(*envelope, now);
      if (Coordinator* coordinator = node_->coordinator()) ServeCoordinator(*coordinator, now);
      const bool ran_task = !envelope && now < asked + kTickSeconds;
      if (ran_task || now >= next_tick) node_->Tick(now);
      const char* work = FlushOutbox()                           ? "publish"
                         : envelope && IsPush(envelope->message) ? "fold"
                                                                 : "other";
      node_->AfterSending();
      busy_seconds_ += Now() - now;
      if (trace_) trace_->Span(work, Now() - now);
      if (now < next_tick) continue;
      // A tick looks at every worker, so a job with many ticks less often.
      next_tick = now + std::clamp(4e-4 * static_cast<double>(node_->shard().workers()),
                                   kTickSeconds, kLongestTickSeconds);
      Observe(now);
    }
    Status outcome = node_->outcome().value();
    transport_.Close(outcome.ok() ? job_.cluster.worker_timeout_seconds
                                  : kCloseAfterFailureSeconds);
    AnswerSnapshots(Failed("the job has ended"));
    if (mirror_ && !IsReplacement(outcome)) FinishMirror(outcome);
    // Whoever stopped the job may start it again at once, so the folder has to be free.
    output_.reset();
    if (!pending_stops_.empty())
      AnswerStops(outcome.ok() ? StatusOr<JobStatus>(node_->coordinator()->Summary(outcome))
                               : Failed("{}", Reason(outcome)));
    return outcome;
  }

 private:
  // Writes files before it sends messages. Peers therefore hear of the start only after the old
  // files are gone, and of the end only after the summary is written. Returns whether it has sent
  // an update or a piece of one.
  bool FlushOutbox() {
    const Outbox outbox = node_->TakeOutbox();
    if (!begun_ && node_->shard().run_info()) {
      begun_ = true;
      transport_.AllowPayloads(node_->Describe()->manifest);
      if (output_) {
        const RunBootstrap& bootstrap = node_->coordinator()->bootstrap();
        WarnIfFailed(output_->Begin(bootstrap.continues()));
        mirror_->Begin(bootstrap.run_info().run_id, options_.start.restart);
      }
      LogInfo("the job has started");
    }
    for (const Outbox::Note& note : outbox.notes) {
      LogLine(note.warning ? LogLevel::kWarning : LogLevel::kInfo, note.text);
      if (trace_) trace_->Mark(note.text);
    }
    for (const Outbox::Event& event : outbox.history)
      WarnIfFailed(output_.value().AppendHistory(event.line));
    const std::optional<Status>& outcome = node_->outcome();
    if (outcome && output_ && node_->coordinator()->started() && !IsReplacement(*outcome))
      WarnIfFailed(output_->WriteSummary(node_->coordinator()->Summary(*outcome)));
    for (const Envelope& envelope : outbox.messages) transport_.Send(envelope);
    return std::ranges::any_of(outbox.messages, [](const Envelope& sent) {
      const auto* bundle = std::get_if<Bundle>(&sent.message);
      return std::holds_alternative<Update>(sent.message) ||
             (bundle != nullptr && bundle->payload) || std::holds_alternative<Piece>(sent.message);
    });
  }

  void ServeCoordinator(Coordinator& coordinator, double now) {
    if (const std::optional<Status> failure = coordinator.TakeStopFailure()) AnswerStops(*failure);
    if (const auto snapshot = coordinator.TakeSnapshot()) AnswerSnapshots(*snapshot);
    if (const std::optional<Status> copied = mirror_->Tick(now)) coordinator.RecordMirror(*copied);
    const std::optional<ModelOrder> order = coordinator.ModelDue(now);
    if (!order) return;
    const std::string path = order->new_best ? OutputFolder::BestPath(job_.output)
                                             : OutputFolder::ModelPath(job_.output);
    const Status written = WriteModel(*order, path);
    if (written.ok()) LogInfo("wrote {}", path);
    coordinator.OnModel(written, Now());
    node_->Tick(Now());
  }

  Status WriteModel(const ModelOrder& order, const std::string& path) {
    WEIR_ASSIGN(Description description, node_->Describe());
    if (HasTables(description.manifest.metadata)) {
      if (order.checkpoint.empty()) return Failed("the tables need a checkpoint, which has failed");
      WEIR_ASSIGN(const CheckpointReader reader,
                  CheckpointReader::Open(checkpoints_.disk(), FileName(order.checkpoint)));
      WEIR_TRY(ExportTables(reader, OutputFolder::TablesPath(job_.output), /*distinct=*/true));
    }
    if (order.from_best)
      return CopyModelFile(OutputFolder::BestPath(job_.output), path, description.manifest);
    if (const std::string& checkpoint = order.checkpoint; !checkpoint.empty()) {
      const auto reader = CheckpointReader::Open(checkpoints_.disk(), FileName(checkpoint));
      if (reader.ok() && WriteModelOf(*reader, path).ok()) return OkStatus();
    }
    if (order.new_best)
      description.manifest =
          DescribeBest(description.manifest, {description.run_id, *order.new_best});
    return GatherModel(
        job_, description, path,
        [&](size_t id) { return node_->ReadBlock(description.run_id, id); },
        [this] { transport_.StillWorking(); });
  }

  // The other daemons have gone by now, so a slow store keeps no GPU waiting.
  void FinishMirror(const Status& outcome) {
    Coordinator& coordinator = *node_->coordinator();
    if (job_.checkpoint.mirror.empty() || !coordinator.started()) return;
    const Status copied = mirror_->Finish();
    if (!copied.ok()) LogWarning("checkpoint.mirror lacks the last files: {}", Reason(copied));
    coordinator.RecordMirror(copied);
    WarnIfFailed(output_.value().WriteSummary(coordinator.Summary(outcome)));
  }

  void AnswerSnapshots(const StatusOr<std::string>& answer) {
    for (const SnapshotCallback& callback : std::exchange(pending_snapshots_, {})) callback(answer);
  }

  void AnswerStops(const StatusOr<JobStatus>& answer) {
    for (const StopCallback& callback : std::exchange(pending_stops_, {})) callback(answer);
  }

  void Observe(double now) {
    TrainingMeasures measures = node_->Measures();
    const Traffic traffic = transport_.traffic();
    measures.bytes_pushed = traffic.received;
    measures.bytes_pulled = traffic.sent;
    std::vector<Metric> metrics = ToMetrics(measures);
    metrics.push_back({"weir_shard_busy_seconds_total",
                       "Time spent aggregating pushes and publishing updates.", busy_seconds_});
    metrics.push_back(
        {"weir_workers", "Workers in the job.", static_cast<double>(node_->shard().workers())});
    if (const ShardTables& tables = node_->shard().tables(); tables.any()) {
      AddTableMetrics(tables.store().specs(), tables.store().counts(), tables.bytes(),
                      tables.most_bytes(), metrics);
    }
    const JobStatus status = node_->status();
    MetricsServer::Pages pages;
    if (output_) monitor_.Observe(status, now, metrics, pages);
    metrics_->Publish(std::move(metrics), /*ready=*/!node_->outcome(), std::move(pages));
    if (now < next_log_ || !output_ || !status.waiting_for.empty()) return;
    next_log_ = now + kLogSeconds;
    LogInfo("{}", ProgressLine(status));
  }

  JobStatus GetStatus() override { return node_->status(); }
  StatusOr<Description> Describe() override { return node_->Describe(); }
  StatusOr<Weights> GetBlock(uint64_t run_id, size_t block) override {
    WEIR_ASSIGN(Payload bytes, node_->ReadBlock(run_id, block));
    return Weights{node_->shard().publisher()->version(), std::move(bytes)};
  }
  void Snapshot(const SnapshotCallback& answer) override {
    if (node_->coordinator() == nullptr || !node_->coordinator()->started() ||
        pending_snapshots_.size() == kMaxPendingStops)
      return answer(std::string());
    node_->coordinator()->RequestSnapshot();
    pending_snapshots_.push_back(answer);
  }

  StatusOr<Weights> GetSavedBlock(const std::string& checkpoint, size_t block) override {
    if (node_->coordinator() == nullptr || CheckpointNumber(checkpoint) == 0)
      return Invalid("shard {} has no such checkpoint", options_.shard);
    if (!exported_ || exported_->name() != checkpoint) {
      WEIR_ASSIGN(exported_, CheckpointReader::Open(checkpoints_.disk(), checkpoint));
    }
    node_->coordinator()->HoldSnapshot(checkpoint);
    WEIR_ASSIGN(std::string bytes, exported_.value().Read(block, ArrayKind::kWeights));
    return Weights{{}, MakePayload(std::move(bytes))};
  }

  void Stop(const std::string& reason, StopCallback answer) override {
    if (node_->coordinator() == nullptr)
      return answer(Invalid("it is shard {}, and only shard 0 can stop the job", options_.shard));
    if (pending_stops_.size() == kMaxPendingStops)
      return answer(Failed("the job is already being stopped"));
    node_->coordinator()->Stop(reason);
    pending_stops_.push_back(std::move(answer));
  }

  const Job& job_;
  const ServerOptions& options_;
  CpuDevice device_;
  GrpcTransport transport_;
  SerialExecutor disk_thread_;
  CheckpointStore checkpoints_;
  std::unique_ptr<Trace> trace_;
  std::unique_ptr<Node> node_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<MetricsServer> metrics_;
  std::optional<OutputFolder> output_;  // on shard 0
  std::unique_ptr<Mirror> mirror_;      // on shard 0
  std::optional<CheckpointReader> exported_;
  std::vector<SnapshotCallback> pending_snapshots_;
  JobMonitor monitor_{job_};
  std::vector<StopCallback> pending_stops_;
  bool begun_ = false;
  double busy_seconds_ = 0;
  double next_log_ = 0;
};

}  // namespace

Status RunServer(const Job& job, const ServerOptions& options) {
  Server server(job, options);
  WEIR_TRY(server.Open());
  return server.Serve();
}

}  // namespace weir
