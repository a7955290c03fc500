#include "common/telemetry/metrics/metrics.h"

namespace weir {

std::vector<Metric> ToMetrics(const TrainingMeasures& measures) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  std::vector<Metric> metrics = {
      {"weir_steps_total", "Steps for each worker.", real(measures.steps)},
      {"weir_samples_total", "Samples trained on.", real(measures.samples)},
      {"weir_pushed_bytes_total", "Message bytes from workers to shards.",
       real(measures.bytes_pushed)},
      {"weir_pulled_bytes_total", "Message bytes from shards to workers.",
       real(measures.bytes_pulled)},
      {"weir_threshold", "Least magnitude sent in the last message, averaged over its entries.",
       measures.compression.threshold},
      {"weir_density_ratio", "Fraction of the weights in the last message.",
       measures.compression.density},
      {"weir_residual_norm", "Euclidean norm of the residual.", measures.compression.residual_norm},
      {"weir_staleness_steps", "Staleness of the latest step.", real(measures.staleness)},
  };
  if (measures.loss) metrics.push_back({"weir_loss", "Recent training loss.", *measures.loss});
  if (const std::optional<TimeSplit>& seconds = measures.seconds) {
    for (const auto& [phase, value] :
         {std::pair("data", seconds->data), std::pair("compute", seconds->compute),
          std::pair("encode", seconds->encode), std::pair("wait", seconds->wait)}) {
      metrics.push_back({"weir_step_seconds_total", "Workers' time by phase.", value, phase});
    }
  }
  return metrics;
}

void AddMachineEnergy(const std::vector<Meter>& meters, std::optional<double> watts,
                      std::vector<Metric>& metrics) {
  metrics.push_back({"weir_energy_available", "1 if there is an energy counter, else 0.",
                     meters.empty() ? 0.0 : 1.0});
  if (meters.empty()) return;
  for (const auto& [name, phase] : kPhases) {
    double joules = 0;
    for (const Meter& meter : meters) joules += meter.joules.*phase;
    metrics.push_back({"weir_machine_energy_joules_total",
                       "The whole machine's energy, by this worker's phase.", joules, name});
  }
  if (watts)
    metrics.push_back(
        {"weir_machine_power_watts", "The whole machine's power over the last second.", *watts});
}

}  // namespace weir
