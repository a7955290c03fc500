#include "common/telemetry/energy/meter.h"

#include <sstream>

namespace weir {

EnergyMeter::EnergyMeter(std::vector<EnergyCounter> counters, const std::string& earlier)
    : counters_(std::move(counters)), undivided_joules_(counters_.size()) {
  if (counters_.empty()) return;
  std::istringstream handed(earlier);
  handed >> seconds_.loading;
  for (const EnergyCounter& counter : counters_)
    handed >> meters_.emplace_back(Meter{counter.id, counter.gpu}).joules.loading;
  thread_ = std::thread([this] {
    while (!stopping_.WaitForNotificationWithTimeout(absl::Milliseconds(100))) Sample();
  });
}

EnergyMeter::~EnergyMeter() {
  stopping_.Notify();
  if (thread_.joinable()) thread_.join();
}

void EnergyMeter::Sample() {
  const absl::MutexLock reading(&reading_);
  std::vector<double> joules;
  for (const EnergyCounter& counter : counters_)
    window_joules_ += joules.emplace_back(counter.read());
  const double seconds = watch_.Lap();
  if ((window_seconds_ += seconds) >= 1)
    watts_ = std::exchange(window_joules_, 0) / std::exchange(window_seconds_, 0);
  const absl::MutexLock lock(&mutex_);
  for (size_t i = 0; i < joules.size(); ++i) undivided_joules_[i] += joules[i];
  undivided_seconds_ += seconds;
}

void EnergyMeter::Divide() {
  const absl::MutexLock lock(&mutex_);
  const PhaseSplit spent = std::exchange(spent_, {});
  const double seconds = undivided_seconds_.exchange(0);
  for (const auto& [name, phase] : kPhases) {
    const double share = spent.*phase / spent.total();
    seconds_.*phase += share * seconds;
    for (size_t i = 0; i < meters_.size(); ++i)
      meters_[i].joules.*phase += share * undivided_joules_[i];
  }
  std::ranges::fill(undivided_joules_, 0);
}

bool EnergyMeter::Spend(Phase phase, double seconds) {
  spent_.*phase += std::max(seconds, 0.0);
  if (undivided_seconds_ == 0 || spent_.total() == 0) return false;
  Divide();
  return true;
}

void EnergyMeter::FinishLoading() {
  if (meters_.empty()) return;
  Sample();
  spent_ = {.loading = 1};
  Divide();
}

std::string EnergyMeter::ExportLoading() {
  FinishLoading();
  std::string text = fmt::format("{}", seconds_.loading);
  for (const Meter& meter : meters_) text += fmt::format(" {}", meter.joules.loading);
  return text;
}

std::vector<Meter> EnergyMeter::meters() const {
  std::vector<Meter> moved = meters_;
  std::erase_if(moved, [](const Meter& meter) { return meter.joules.total() == 0; });
  return moved;
}

std::optional<double> EnergyMeter::watts() const {
  const double watts = watts_;
  return watts > 0 ? std::optional(watts) : std::nullopt;
}

}  // namespace weir
