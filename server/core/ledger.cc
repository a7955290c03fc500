#include "server/core/ledger.h"

#include <algorithm>

namespace weir {
namespace {

// The training loss is a moving average over about this many steps, or a tenth of a short job.
constexpr double kLossSteps = 50;

double Busy(const WorkerStatus& worker) {
  return worker.data_seconds + worker.compute_seconds + worker.encode_seconds;
}

double WaitFraction(const WorkerStatus& worker) {
  return worker.wait_seconds / std::max(Busy(worker) + worker.wait_seconds, 1e-9);
}

double Real(int64_t count) { return static_cast<double>(count); }

}  // namespace

WorkerStatus ToWorkerStatus(const Identity& identity) {
  return {identity.name, identity.host, identity.device, identity.metrics_address};
}

Ledger::Ledger(const Job& job, const Manifest& manifest, size_t workers)
    : plan_(job.training, manifest.samples, static_cast<int>(workers)),
      parameters_(manifest.parameters()),
      workers_(workers) {}

void Ledger::Introduce(size_t slot, const Identity& identity) {
  workers_[slot].status = ToWorkerStatus(identity);
}

void Ledger::Record(size_t slot, const Push& push, double now) {
  ++workers_[slot].status.steps;
  workers_[slot].status.samples += push.samples;
  ++pushes_;
  samples_ += push.samples;
  last_push_ = now;
  staleness_ = push.staleness;
  max_staleness_ = std::max(max_staleness_, push.staleness);
  const double steps = std::clamp(Real(plan_.total_steps()) / 10, 2.0, kLossSteps);
  const double fade = 1 - 1 / (steps * Real(std::ssize(workers_)));
  faded_loss_ = fade * faded_loss_ + push.loss * Real(push.samples);
  faded_samples_ = fade * faded_samples_ + Real(push.samples);
}

void Ledger::Record(size_t slot, const Report& report, double now) {
  if (!started_) started_ = last_push_ = now;
  Worker& worker = workers_[slot];
  worker.status.bytes_pushed = report.bytes_pushed;
  worker.status.bytes_pulled = report.bytes_pulled;
  worker.status.data_seconds = report.seconds.data;
  worker.status.compute_seconds = report.seconds.compute;
  worker.status.encode_seconds = report.seconds.encode;
  worker.status.wait_seconds = report.seconds.wait;
  worker.steps_at_report = worker.status.steps;
  worker.done = report.done;
}

std::vector<size_t> Ledger::Unfinished() const {
  std::vector<size_t> slots;
  for (size_t slot = 0; slot < workers_.size(); ++slot) {
    if (!workers_[slot].done) slots.push_back(slot);
  }
  return slots;
}

TrainingMeasures Ledger::Measures() const {
  const int64_t workers = std::ssize(workers_);
  TrainingMeasures measures{.steps = (pushes_ + workers - 1) / workers, .samples = samples_};
  if (faded_samples_ > 0) measures.loss = faded_loss_ / faded_samples_;
  measures.staleness = staleness_;
  TimeSplit& seconds = measures.seconds.emplace();
  for (const Worker& worker : workers_) {
    measures.bytes_pushed += worker.status.bytes_pushed;
    measures.bytes_pulled += worker.status.bytes_pulled;
    seconds.data += worker.status.data_seconds;
    seconds.compute += worker.status.compute_seconds;
    seconds.encode += worker.status.encode_seconds;
    seconds.wait += worker.status.wait_seconds;
  }
  return measures;
}

void Ledger::Describe(JobStatus& status) const {
  const TrainingMeasures measures = Measures();
  status.parameters = parameters_;
  status.steps = measures.steps;
  status.total_steps = plan_.total_steps();
  status.samples = samples_;
  status.total_samples = plan_.total_samples();
  status.epoch = Real(samples_) / Real(plan_.samples());
  status.epochs = Real(plan_.total_samples()) / Real(plan_.samples());
  status.train_seconds = last_push_ - started_.value_or(last_push_);
  if (status.train_seconds > 0 && samples_ > 0) {
    status.samples_per_second = Real(samples_) / status.train_seconds;
    status.seconds_left = Real(plan_.total_samples() - samples_) / status.samples_per_second;
  }
  status.train_loss = measures.loss;
  if (evaluation_) {
    status.test_loss = evaluation_->loss;
    status.test_accuracy = evaluation_->accuracy;
  }
  status.max_staleness = max_staleness_;
  status.bytes_pushed = measures.bytes_pushed;
  status.bytes_pulled = measures.bytes_pulled;

  double dense_bytes = 0;  // for the steps that the byte counts cover
  for (const Worker& worker : workers_) {
    status.workers.push_back(worker.status);
    dense_bytes += 4 * Real(parameters_) * Real(worker.steps_at_report);
  }
  if (dense_bytes > 0 && status.bytes_pushed > 0 && status.bytes_pulled > 0) {
    status.push_ratio = dense_bytes / Real(status.bytes_pushed);
    status.pull_ratio = dense_bytes / Real(status.bytes_pulled);
  }
  if (dense_bytes > 0) status.bottleneck = Bottleneck();
}

void Ledger::DescribeEvaluation(JobStatus& status) const {
  if (!evaluation_ || evaluation_->position == plan_.total_samples()) return;
  status.samples = std::clamp<int64_t>(evaluation_->position, 0, plan_.total_samples());
  status.steps = plan_.StepAt(status.samples);
  status.epoch = Real(status.samples) / Real(plan_.samples());
}

// The worker that waits least sets the pace. If even that one mostly waits, the exchange does.
std::string Ledger::Bottleneck() const {
  const auto waiting = [](const Worker& worker) { return WaitFraction(worker.status); };
  const auto [least, most] = std::ranges::minmax_element(workers_, {}, waiting);
  const WorkerStatus& worker = least->status;
  if (waiting(*least) > 0.5) return "the network or the shards";
  const double longest =
      std::max({worker.data_seconds, worker.compute_seconds, worker.encode_seconds});
  std::string phase = longest == worker.compute_seconds  ? "compute"
                      : longest == worker.encode_seconds ? "encode"
                                                         : "data";
  const bool straggler = waiting(*most) - waiting(*least) > 0.25;
  return straggler ? fmt::format("{} on worker {}", phase, worker.name) : phase;
}

}  // namespace weir
