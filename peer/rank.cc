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
    WEIR_ASSIGN(const FabricOpener open, LoadFabric());
    if (!StartedByLauncher())
      return Invalid(
          "cluster.exchange: {} runs as `mpirun -n N weir worker JOB`, or `weir run JOB`",
          NameOf(job_.cluster.exchange));
    WEIR_ASSIGN(team_, Team::Join(open, job_.cluster, [this](const Status& outcome) {
                  if (Secretary* secretary = open_secretary_) secretary->End(outcome);
                  options_.quit(outcome);
                }));
    Status outcome = Work(load);
    if (secretary_) secretary_->End(outcome);
    if (trace_) trace_->Flush();
    if (team_->Leave(outcome) && team_->rank() != 0) return OkStatus();
    if (outcome.ok()) LogInfo("the job has ended");
    return outcome;
  }

 private:
  Status Work(const JobLoader& load) {
    const int written = job_.cluster.workers;
    WEIR_ASSIGN(job_, load(team_->size()));
    if (written != team_->size())
      job_.notes.push_back(fmt::format("the {} ranks take the place of cluster.workers, {}",
                                       team_->size(), written));
    WEIR_TRY(TakePlace());
    StationOptions& own = options_.station;
    EnergyMeter energy(OpenEnergyCounters(), own.loading_energy);
    trace_ = Trace::Open(own.trace, "worker " + own.name);
    WEIR_ASSIGN(const std::unique_ptr<MetricsServer> metrics, MetricsServer::Start(own.metrics));
    WEIR_ASSIGN(TrainingDevice device, OpenDevice(options_.device, job_.training.threads));
    WEIR_ASSIGN(JobData data, LoadJobData(job_));

    std::optional<PeerExchange> exchange;
    WEIR_ASSIGN(const std::unique_ptr<Steps> steps,
                OpenSteps(data.manifest, *device.device, [&](Activity activity, double seconds) {
                  exchange.value().Spend(activity, seconds);
                }));
    Timesheet timesheet(trace_.get(), &energy);
    const auto observe = [&, next = 0.0](const TrainingMeasures& measures,
                                         int64_t skipped) mutable {
      if (Now() >= next) {
        next = Now() + kPublishSeconds;
        metrics->Publish(WorkerMetrics(measures, 0, skipped, energy.meters(), energy.watts()),
                         true);
      }
      return !LeaveRequested();
    };
    exchange.emplace(job_, data.manifest,
                     PeerExchange::Parts{*team_, *steps, timesheet, secretary_.get(), observe});
    const Identity identity = Introduce(data, *device.device, *steps, metrics->address());
    WEIR_TRY(exchange->Begin(identity, std::exchange(data.first_weights, {})));
    energy.FinishLoading();
    return Train(job_, data, device, *exchange);
  }

  // Every rank has the same command line, so each makes its own of it.
  Status TakePlace() {
    const Fabric::Seat& seat = team_->seat();
    if (seat.local_ranks < seat.ranks && job_.security.mode != SecurityMode::kNone)
      return Invalid(
          "security: MPI has no TLS, and the ranks are on several machines; on a network that you "
          "trust write `security: {{mode: none}}`");
    StationOptions& own = options_.station;
    if (own.metrics.port + seat.local_ranks > 65535)
      return Invalid("--metrics-port: {} ranks need as many ports after it", seat.local_ranks);
    if (seat.rank == 0) {
      WEIR_ASSIGN(secretary_, Secretary::Open(job_, *team_, options_.restart, own.metrics));
      open_secretary_ = secretary_.get();
    }
    if (own.metrics.port != 0) own.metrics.port += 1 + seat.local_rank;
    own.name += fmt::format("{}{}", own.name.empty() ? "" : "-", seat.rank);
    if (own.state_dir.empty()) own.state_dir = job_.output + "/workers";
    own.state_dir += fmt::format("/{}", seat.rank);
    // The launcher may have bound the rank to its share of the cores already.
    const int share = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)) / seat.local_ranks;
    if (job_.training.threads == 0) job_.training.threads = std::clamp(share, 1, UsableCores());
    if (DeviceChoice& device = options_.device;
        device.kind != DeviceChoice::Kind::kCpu && !device.index)
      device.index = seat.local_rank % std::max(CountGpus(), 1);
    return OkStatus();
  }

  StatusOr<std::unique_ptr<Steps>> OpenSteps(const Manifest& manifest, Device& device,
                                             Steps::Spend spend) {
    // Ranks that differ in these would not make the same calls from here on.
    const ClusterSpec& cluster = job_.cluster;
    const Settings own = {{"cluster.exchange", std::string(NameOf(cluster.exchange))},
                          {"cluster.algorithm", std::string(NameOf(cluster.algorithm))}};
    WEIR_ASSIGN(const std::vector<Parcel> all, team_->Meet({Hello{.settings = own}}));
    if (std::get<Hello>(all[0].at(0)).settings != own)
      return Invalid("its cluster.exchange or cluster.algorithm is not that of rank 0");
    if (cluster.exchange == ExchangeType::kAllReduce)
      return MakeAllReduceSteps(job_, manifest, device, *team_, std::move(spend));
    const std::string& folder = options_.station.state_dir;
    WEIR_ASSIGN(lock_, LockFolder(folder, "--state-dir", "worker"));
    StateDir& state = state_.emplace(job_, manifest, OpenFolder(folder), errands_.executor());
    return MakeAllGatherSteps(job_, manifest, device, team_->rank(), state, std::move(spend));
  }

  Identity Introduce(const JobData& data, const Device& device, const Steps& steps,
                     const Address& metrics) const {
    const bool anywhere = metrics.host == "0.0.0.0" || metrics.host == "::";
    Identity identity{options_.station.name, HostName(), device.name(),
                      Address{anywhere ? HostName() : metrics.host, metrics.port}.ToString()};
    LogInfo("rank {} of {} trains {} weights on {}, with {}; metrics at http://{}/metrics",
            team_->rank(), team_->size(),
            HumanCount(static_cast<double>(data.manifest.parameters())), identity.device,
            steps.name(), identity.metrics_address);
    for (const std::vector<std::string>* notes : {&job_.notes, &data.notes}) {
      for (size_t i = 0; team_->rank() == 0 && i < notes->size(); ++i) LogInfo("{}", (*notes)[i]);
    }
    return identity;
  }

  RankOptions options_;
  Job job_;
  std::unique_ptr<Team> team_;
  std::unique_ptr<Secretary> secretary_;
  std::atomic<Secretary*> open_secretary_ = nullptr;  // for the team's watchdog
  std::unique_ptr<Trace> trace_;
  Descriptor lock_;
  Errands errands_;
  std::optional<StateDir> state_;
};

}  // namespace

Status RunRank(const Job& written, const JobLoader& load, RankOptions options) {
  return Rank(written, std::move(options)).Run(load);
}

}  // namespace weir
