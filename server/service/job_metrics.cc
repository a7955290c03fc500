#include "server/service/job_metrics.h"

namespace weir {

std::vector<Metric> JobMetrics(const JobStatus& status) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  std::vector<Metric> metrics = {
      {"weir_skipped_steps_total", "Steps whose loss or gradient was not finite.",
       real(status.skipped_steps)},
      {"weir_refused_pushes_total", "Steps whose change was far too large.",
       real(status.refused_pushes)},
      {"weir_diverging", "1 while the training loss is far above its best, else 0.",
       status.diverging ? 1.0 : 0.0},
      {"weir_mirror_failing", "1 while checkpoint.mirror cannot be written, else 0.",
       status.mirror_failing ? 1.0 : 0.0},
      {"weir_checkpoint_failures_total", "Checkpoints that could not be written.",
       real(status.failed_checkpoints)},
      {"weir_unsaved_samples", "Samples trained on since the last checkpoint.",
       real(std::max<int64_t>(status.samples - status.checkpoint_samples.value_or(0), 0))}};
  const auto add = [&](const char* name, const char* help, std::optional<double> value,
                       const char* phase = "") {
    if (value) metrics.push_back({name, help, *value, phase});
  };
  add("weir_auto_ratio", "The ratio that compression.ratio: auto has chosen.", status.auto_ratio);
  add("weir_window_steps", "The window that the coordinator has chosen.", status.window);
  add("weir_test_loss", "Latest test loss.", status.test_loss);
  add("weir_test_accuracy_ratio", "Latest test accuracy.", status.test_accuracy);
  add("weir_validation_loss", "Latest validation loss.", status.validation_loss);
  add("weir_validation_accuracy_ratio", "Latest validation accuracy.", status.validation_accuracy);
  for (const auto& [name, value] : status.logged)
    metrics.push_back({"weir_logged", "Latest mean of a value that scripts log.", value, "", name});
  add("weir_energy_available", "1 if there is an energy counter, else 0.",
      status.used.joules ? 1 : 0);
  for (size_t i = 0; i < kPhases.size(); ++i)
    add("weir_energy_joules_total", "Energy of the workers' machines, each counted once.",
        status.used_by_phase[i].joules, kPhases[i].first);
  for (size_t i = 0; i < kPhases.size(); ++i)
    add("weir_power_watts", "Their mean power in each phase.", status.used_by_phase[i].watts,
        kPhases[i].first);
  return metrics;
}

}  // namespace weir
