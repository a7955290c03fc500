#include "server/control/energy_totals.h"

#include <cmath>

#include "common/base/text.h"

namespace weir {
namespace {

constexpr uint64_t kClock = 0;  // the seconds count as a counter that all workers share
constexpr size_t kMostCounters = 16384;

void AddGrowth(const PhaseSplit& before, const PhaseSplit& after, PhaseSplit& total) {
  for (const auto& [name, phase] : kPhases) {
    if (const double growth = after.*phase - before.*phase; growth > 0 && growth < 1e18)
      total.*phase += growth;
  }
}

std::string Sources(bool rapl, bool nvml) {
  return rapl && nvml ? "RAPL and NVML" : rapl ? "RAPL" : nvml ? "NVML" : kNotAvailable;
}

}  // namespace

// When a worker takes a counter over, its first report is left out if it overlaps the time that the
// previous worker has reported.
bool EnergyTotals::Counts(uint64_t counter, uint64_t worker, double began, double now) {
  if (readers_.size() >= kMostCounters)
    std::erase_if(readers_, [](const auto& entry) { return entry.second.gone; });
  CounterReader& reader = readers_[counter];
  if (reader.worker != worker && !reader.gone) return false;
  const bool counts = reader.worker == worker || began >= reader.until;
  reader = {worker, false, now};
  return counts;
}

void EnergyTotals::Record(uint64_t worker, const Report& before, const Report& after, double now,
                          std::optional<Energy>& total) {
  if (after.meters.empty()) return;
  Energy& energy = total ? *total : total.emplace();
  const double began = now - (after.metered_seconds.total() - before.metered_seconds.total());
  if (Counts(kClock, worker, began, now))
    AddGrowth(before.metered_seconds, after.metered_seconds, energy.seconds);
  for (const Meter& meter : after.meters) {
    if (!Counts(meter.id, worker, began, now)) continue;
    const auto earlier = std::ranges::find(before.meters, meter.id, &Meter::id);
    AddGrowth(earlier != before.meters.end() ? earlier->joules : PhaseSplit(), meter.joules,
              energy.joules);
  }
}

void EnergyTotals::Forget(uint64_t worker) {
  for (auto& [counter, reader] : readers_) reader.gone = reader.gone || reader.worker == worker;
}

std::string EnergySources(const Report& report) {
  return Sources(std::ranges::count(report.meters, false, &Meter::gpu) > 0,
                 std::ranges::count(report.meters, true, &Meter::gpu) > 0);
}

void DescribeEnergy(const std::optional<Energy>& energy, JobStatus& status) {
  status.energy = kNotAvailable;
  if (!energy) return;
  const auto workers_with = [&](const char* source) {
    return std::ranges::count_if(status.workers, [&](const WorkerStatus& worker) {
      return worker.energy == source || worker.energy == Sources(/*rapl=*/true, /*nvml=*/true);
    });
  };
  std::vector<std::string> parts;
  for (const char* source : {"RAPL", "NVML"}) {
    const int64_t count = workers_with(source);
    if (count == std::ssize(status.workers) && count > 0) {
      parts.emplace_back(source);
    } else if (count > 0) {
      parts.push_back(fmt::format("{} on {} of {} workers", source, count, status.workers.size()));
    }
  }
  status.energy = parts.empty() ? "workers that have gone" : Join(parts, " and ");
  const auto use = [](double joules, double seconds) {
    return EnergyUse{joules, seconds > 0 ? std::optional(joules / seconds) : std::nullopt};
  };
  status.used = use(energy->joules.total(), energy->seconds.total());
  for (size_t i = 0; i < kPhases.size(); ++i)
    status.used_by_phase[i] =
        use(energy->joules.*kPhases[i].second, energy->seconds.*kPhases[i].second);
}

}  // namespace weir
