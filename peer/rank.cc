#include "peer/rank.h"

#include <unistd.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "peer/peer_exchange.h"
#include "worker/train/trainer.h"

namespace weir {
namespace {

constexpr double kPublishSeconds = 0.05;

class Rank {
 public:
  Rank(Job written, RankOptions options) : options_(std::move(options)), job_(std::move(written)) {}

  Status Run(const JobLoader& load) {
    WEIR_ASSIGN(const CommunicatorOpener open, LoadCommunicator());
    if (!StartedByLauncher())
      return Invalid(
          "cluster.exchange: {} runs as `mpirun -n N weir worker JOB`, or `weir run JOB`",
          NameOf(job_.cluster.exchange));
    WEIR_ASSIGN(group_, ProcessGroup::Join(open, job_.cluster, [this](const Status& outcome) {
                  if (RankCoordinator* coordinator = open_coordinator_) coordinator->End(outcome);
                  options_.quit(outcome);
                }));
    Status outcome = Work(load);
    if (coordinator_) coordinator_->End(outcome);
    if (trace_) trace_->Flush();
    if (group_->Leave(outcome) && group_->rank() != 0) return OkStatus();
    if (outcome.ok()) LogInfo("the job has ended");
    return outcome;
  }

 private:
  Status Work(const JobLoader& load) {
    const int written = job_.cluster.workers;
    WEIR_ASSIGN(job_, load(group_->size()));
    if (written != group_->size())
      job_.notes.push_back(fmt::format("the {} ranks take the place of cluster.workers, {}",
                                       group_->size(), written));
    WEIR_TRY(ConfigureRank());
    WorkerOptions& own = options_.worker;
    EnergyMeter energy(OpenEnergyCounters(), own.loading_energy);
    trace_ = Trace::Open(own.trace, "worker " + own.name);
    WEIR_ASSIGN(const std::unique_ptr<MetricsServer> metrics,
                MetricsServer::Start(own.metrics, job_.security));
    WEIR_ASSIGN(TrainingDevice device, OpenDevice(options_.device, job_.training.threads));
    WEIR_ASSIGN(JobData data, LoadJobData(job_));

    std::optional<PeerExchange> exchange;
    WEIR_ASSIGN(const std::unique_ptr<Steps> steps,
                OpenSteps(data.manifest, *device.device, [&](Activity activity, double seconds) {
                  exchange.value().Spend(activity, seconds);
                }));
    PhaseTimer phase_timer(trace_.get(), &energy);
    const auto observe = [&, next = 0.0](const TrainingMeasures& measures,
                                         int64_t skipped) mutable {
      if (Now() >= next) {
        next = Now() + kPublishSeconds;
        metrics->Publish(WorkerMetrics(measures, 0, skipped, energy.meters(), energy.watts()),
                         true);
      }
      return !LeaveRequested();
    };
    exchange.emplace(
        job_, data.manifest,
        PeerExchange::Parts{*group_, *steps, phase_timer, coordinator_.get(), observe});
    const Identity identity = LogStartAndIdentify(data, *device.device, *steps, metrics->address());
    WEIR_TRY(exchange->Begin(identity, std::exchange(data.first_weights, {})));
    energy.FinishLoading();
    return Train(job_, data, device, *exchange);
  }

  // All ranks have the same command line, so each derives its own name, metrics port, state
  // directory, threads and GPU from it. Rank 0 also opens the coordinator.
  Status ConfigureRank() {
    const Communicator::RankInfo& rank_info = group_->rank_info();
    if (rank_info.local_ranks < rank_info.ranks && job_.security.mode != SecurityMode::kNone)
      return Invalid(
          "security: MPI has no TLS, and the ranks are on several machines; on a network that you "
          "trust write `security: {{mode: none}}`");
    WorkerOptions& own = options_.worker;
    if (own.metrics.port + rank_info.local_ranks > 65535)
      return Invalid("--metrics-port: {} ranks need as many ports after it", rank_info.local_ranks);
    if (rank_info.rank == 0) {
      WEIR_ASSIGN(coordinator_, RankCoordinator::Open(job_, *group_, options_.start, own.metrics));
      open_coordinator_ = coordinator_.get();
    }
    if (own.metrics.port != 0) own.metrics.port += 1 + rank_info.local_rank;
    own.name += fmt::format("{}{}", own.name.empty() ? "" : "-", rank_info.rank);
    if (own.state_dir.empty()) own.state_dir = job_.output + "/workers";
    own.state_dir += fmt::format("/{}", rank_info.rank);
    // The launcher may have bound the rank to its share of the cores already.
    const int share = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)) / rank_info.local_ranks;
    if (job_.training.threads == 0) job_.training.threads = std::clamp(share, 1, UsableCores());
    if (DeviceChoice& device = options_.device;
        device.kind != DeviceChoice::Kind::kCpu && !device.index)
      device.index = rank_info.local_rank % std::max(CountGpus(), 1);
    return OkStatus();
  }

  StatusOr<std::unique_ptr<Steps>> OpenSteps(const Manifest& manifest, Device& device,
                                             Steps::Spend spend) {
    // Ranks that differ in these settings would make different MPI calls from here on.
    const ClusterSpec& cluster = job_.cluster;
    const Settings own = {{"cluster.exchange", std::string(NameOf(cluster.exchange))},
                          {"cluster.algorithm", std::string(NameOf(cluster.algorithm))}};
    WEIR_ASSIGN(const std::vector<MessageBatch> all, group_->AllGather({Hello{.settings = own}}));
    if (std::get<Hello>(all[0].at(0)).settings != own)
      return Invalid("its cluster.exchange or cluster.algorithm is not that of rank 0");
    if (cluster.exchange == ExchangeType::kAllReduce)
      return MakeAllReduceSteps(job_, manifest, device, *group_, std::move(spend));
    const std::string& folder = options_.worker.state_dir;
    WEIR_ASSIGN(lock_, LockFolder(folder, "--state-dir", "worker"));
    StateDir& state = state_.emplace(job_, manifest, OpenFolder(folder), disk_thread_.executor());
    return MakeAllGatherSteps(job_, manifest, device, group_->rank(), state, std::move(spend));
  }

  Identity LogStartAndIdentify(const JobData& data, const Device& device, const Steps& steps,
                               const Address& metrics) const {
    const bool anywhere = metrics.host == "0.0.0.0" || metrics.host == "::";
    Identity identity{options_.worker.name, HostName(), device.name(),
                      Address{anywhere ? HostName() : metrics.host, metrics.port}.ToString()};
    LogInfo("rank {} of {} trains {} weights on {}, with {}; metrics at {}://{}/metrics",
            group_->rank(), group_->size(),
            HumanCount(static_cast<double>(data.manifest.parameters())), identity.device,
            steps.name(), job_.security.metrics_scheme(), identity.metrics_address);
    for (const std::vector<std::string>* notes : {&job_.notes, &data.notes}) {
      for (size_t i = 0; group_->rank() == 0 && i < notes->size(); ++i) LogInfo("{}", (*notes)[i]);
    }
    return identity;
  }

  RankOptions options_;
  Job job_;
  std::unique_ptr<ProcessGroup> group_;
  std::unique_ptr<RankCoordinator> coordinator_;
  std::atomic<RankCoordinator*> open_coordinator_ = nullptr;  // read by the watchdog's thread
  std::unique_ptr<Trace> trace_;
  Descriptor lock_;
  SerialExecutor disk_thread_;
  std::optional<StateDir> state_;
};

}  // namespace

Status RunRank(const Job& written, const JobLoader& load, RankOptions options) {
  return Rank(written, std::move(options)).Run(load);
}

}  // namespace weir
