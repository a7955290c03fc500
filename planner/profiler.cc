#include "planner/profiler.h"

#include <filesystem>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/base/time.h"
#include "common/job/load.h"
#include "common/protocol/ending.h"
#include "common/rpc/control.h"
#include "deploy/local/children.h"
#include "worker/data/job_data.h"

namespace weir {
namespace {

constexpr size_t kShard = 0;
constexpr size_t kWorker = 1;
constexpr int64_t kWarmupSteps = 3;
constexpr int64_t kLeastSteps = 3;
constexpr double kReadingSeconds = 0.2;

// The counters of the shard and the worker at one moment.
struct Reading {
  JobStatus status;
  double time = 0;
  double shard_cpu_seconds = 0;
  double worker_peak_bytes = 0;

  const WorkerStatus& worker() const { return status.workers[0]; }
};

// The first and last readings of an interval after the warm-up.
struct Interval {
  Reading first;
  Reading last;

  // These return a counter's increase per step. The worker and the shard each use their own count
  // of steps, because the two are not sampled at the same moment.
  template <typename T>
  double OfWorker(T WorkerStatus::*member) const {
    return static_cast<double>(last.worker().*member - first.worker().*member) /
           static_cast<double>(last.worker().steps - first.worker().steps);
  }
  double OfShard(const std::function<double(const Reading&)>& read) const {
    return (read(last) - read(first)) /
           static_cast<double>(std::max<int64_t>(last.status.steps - first.status.steps, 1));
  }

  double compute_seconds() const {
    return OfWorker(&WorkerStatus::compute_seconds) + OfWorker(&WorkerStatus::data_seconds);
  }

  ExchangeCost Cost(const CompressionSpec& compression) const {
    ExchangeCost cost{
        compression,
        OfWorker(&WorkerStatus::bytes_pushed),
        OfWorker(&WorkerStatus::bytes_pulled),
        OfWorker(&WorkerStatus::encode_seconds),
        OfShard([](const Reading& each) { return each.status.aggregate_seconds.value_or(0); }),
        OfShard([](const Reading& each) { return each.status.publish_seconds.value_or(0); })};
    const double known = cost.aggregate_seconds + cost.publish_seconds;
    cost.message_seconds = std::max(OfShard(&Reading::shard_cpu_seconds) - known, 0.0);
    cost.transit_seconds = std::max(OfWorker(&WorkerStatus::wait_seconds) - known, 0.0);
    return cost;
  }
};

struct ScratchFolder {
  std::string path = std::filesystem::temp_directory_path() / "weir-profile-XXXXXX";
  bool made = mkdtemp(path.data()) != nullptr;

  ~ScratchFolder() {
    std::error_code unused;
    if (made) std::filesystem::remove_all(path, unused);
  }
};

// This loop needs no timeout. If the job stalls, the daemons' own timeouts end them, and their exit
// ends the loop.
StatusOr<Interval> ObserveInterval(Children& children, Control& control, double seconds) {
  std::optional<Interval> interval;
  const auto steps = [&] {
    return interval ? interval->last.worker().steps - interval->first.worker().steps : 0;
  };
  for (double next = 0; steps() < kLeastSteps ||
                        interval.value().last.time < interval.value().first.time + seconds;) {
    if (LeaveRequested()) return ToldToLeave();
    const Children::Events events = children.Poll(kReadingSeconds);
    for (const auto& [child, text] : events.lines) LogRelayed(child, text);
    for (const Children::Exit& exit : events.exits) WEIR_TRY(exit.outcome);
    if (!events.exits.empty()) {
      if (steps() >= kLeastSteps) break;
      return Invalid("the script has ended too soon to be measured; let it train for some seconds");
    }
    if (Now() < next) continue;
    next = Now() + kReadingSeconds / 2;
    const StatusOr<JobStatus> status = control.GetStatus(/*seconds=*/2);
    if (!status.ok() || status->workers.empty() || status->workers[0].steps < kWarmupSteps ||
        status->workers[0].state != "training")
      continue;
    const Reading reading{*status, Now(), children.CpuSeconds(kShard), children.PeakBytes(kWorker)};
    interval = {interval ? interval->first : reading, reading};
  }
  return interval.value();
}

StatusOr<Interval> Measure(LaunchOptions options, const Job& written,
                           const CompressionSpec& compression, int64_t batch, double seconds) {
  const ScratchFolder scratch;
  if (!scratch.made) return Failed("cannot make a scratch folder: {}", SystemError());
  WEIR_ASSIGN(const ReservedPort port, ReservePort({"127.0.0.1", 0}));
  std::vector<std::string> keys = CompressionKeys(compression);
  keys.insert(keys.end(), {"cluster.workers=1", "cluster.min_workers=1", "consistency={mode: sync}",
                           "cluster.exchange=server", "checkpoint.every=1000h", "security=null",
                           "cluster.servers=" + Json::array({port.address.ToString()}).dump(),
                           "output=" + Json(scratch.path).dump()});
  if (!written.scripted) {
    keys.insert(keys.end(),
                {"training.epochs=null", "training.steps=1000000000",
                 "training.eval_every=1000000000", "training.early_stopping=null",
                 "training.scaling=null", fmt::format("training.batch_size={}", batch)});
    // The learning rate was chosen for the global batch. Lower it so that training with this
    // smaller batch does not diverge.
    if (const int64_t whole = written.training.batch_size * written.cluster.workers;
        batch < whole && !written.training.optimizer.keeps_squares())
      keys.push_back(fmt::format("training.optimizer.lr={}", written.training.optimizer.lr *
                                                                 static_cast<double>(batch) /
                                                                 static_cast<double>(4 * whole)));
  }
  options.overrides.insert(options.overrides.end(), keys.begin(), keys.end());
  options.log_level = "error";
  options.script_output_to_log = true;
  options.name = "profile";
  WEIR_ASSIGN(const Job job, LoadJob(options.job, options.overrides));
  Program shard = DaemonProgram(options, "server");
  shard.words.emplace_back("--threads=1");
  Children children;
  WEIR_TRY(children.Start(kShard, "the shard", shard));
  WEIR_TRY(children.Start(kWorker, "the worker", WorkerProgram(job, options, 0, 1)));
  WEIR_ASSIGN(const std::unique_ptr<Control> control, Control::Open(job, port.address));
  return ObserveInterval(children, *control, seconds);
}

// The job's own setting comes first.
std::vector<CompressionSpec> SettingsToMeasure(const Job& job) {
  std::vector<CompressionSpec> settings = {job.compression};
  for (const CompressionSpec& usual :
       {CompressionSpec{.ratio = 1000}, {.ratio = 100}, {.type = CompressionType::kNone}}) {
    if (CompressionName(usual) != CompressionName(job.compression)) settings.push_back(usual);
  }
  return settings;
}

}  // namespace

StatusOr<Profile> MakeProfile(const Job& job, const LaunchOptions& options, double seconds,
                              const std::string& path) {
  CatchLeaveSignals();
  WEIR_TRY(CheckCommandLine(job, options));
  if (!job.scripted) WEIR_TRY(LoadJobData(job).status());
  std::error_code unused;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), unused);
  WEIR_ASSIGN(AtomicFile file, AtomicFile::Create(path));
  Profile profile{.model = ModelKey(job),
                  .host = HostName(),
                  .threads = job.training.threads > 0 ? job.training.threads : UsableCores()};
  const std::vector<CompressionSpec> settings = SettingsToMeasure(job);
  double compute_seconds = 0;
  for (const CompressionSpec& compression : settings) {
    LogInfo("measuring with compression {}", CompressionName(compression));
    WEIR_ASSIGN(const Interval interval,
                Measure(options, job, compression, job.training.batch_size, seconds));
    profile.exchanges.push_back(interval.Cost(compression));
    compute_seconds += interval.compute_seconds() / static_cast<double>(settings.size());
    if (profile.exchanges.size() > 1) continue;
    profile.device = interval.last.worker().device;
    profile.parameters = interval.last.status.parameters;
    profile.worker_peak_bytes = interval.last.worker_peak_bytes;
    profile.batch_size = job.scripted ? std::llround(interval.OfWorker(&WorkerStatus::samples))
                                      : job.training.batch_size;
    profile.total_samples = job.scripted ? interval.last.status.total_samples : 0;
  }
  profile.compute_seconds = {compute_seconds};
  if (const int64_t batch = profile.batch_size; !job.scripted) {
    const int64_t other = batch >= 4 ? batch / 4 : 4 * batch;
    LogInfo("measuring with a batch of {}", other);
    WEIR_ASSIGN(const Interval interval, Measure(options, job, settings[0], other, seconds));
    const double most = compute_seconds / static_cast<double>(batch);
    const double slope = std::clamp(
        (compute_seconds - interval.compute_seconds()) / static_cast<double>(batch - other), 0.0,
        most);
    profile.compute_seconds = {std::max(compute_seconds - slope * static_cast<double>(batch), 0.0),
                               slope};
  }
  WEIR_TRY(file.Append(ToJson(profile)));
  WEIR_TRY(file.Commit());
  return profile;
}

}  // namespace weir
