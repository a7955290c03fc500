#include "common/telemetry/report/status_text.h"

#include <algorithm>

#include "common/base/text.h"

namespace weir {
namespace {

std::string Count(int64_t count) { return HumanCount(static_cast<double>(count)); }
std::string Size(int64_t bytes) { return HumanBytes(static_cast<double>(bytes)); }

std::string Ratio(const std::optional<double>& ratio) {
  if (!ratio) return "-";
  return *ratio < 10 ? fmt::format("{:.1f}x", *ratio) : HumanCount(*ratio) + "x";
}

std::string ScoreLine(const char* data, std::optional<double> loss,
                      std::optional<double> accuracy) {
  if (!loss) return "";
  return fmt::format("{} loss {:.4g}{}\n", data, *loss,
                     accuracy ? fmt::format(", accuracy {:.2f}%", 100 * *accuracy) : "");
}

std::string EnergyLine(const JobStatus& status) {
  if (!status.used.joules) return fmt::format("energy: {}\n", kNotAvailable);
  const auto text = [](const EnergyUse& use) {
    return HumanCount(use.joules.value_or(0)) + " J" +
           (use.watts ? fmt::format(" at {:.0f} W", *use.watts) : "");
  };
  const auto& [loading, computing, waiting] = status.used_by_phase;
  return fmt::format("energy: {}, from {}; loading {}, computing {}, waiting {}\n",
                     text(status.used), OneLine(status.energy), text(loading), text(computing),
                     text(waiting));
}

std::string ScoreAndTraffic(const JobStatus& status) {
  std::string text = ScoreLine("validation", status.validation_loss, status.validation_accuracy) +
                     ScoreLine("test", status.test_loss, status.test_accuracy);
  std::vector<std::string> logged;
  for (const auto& [name, value] : status.logged) {
    if (name != "loss") logged.push_back(fmt::format("{} {:.4g}", OneLine(name), value));
  }
  if (!logged.empty()) text += "logged: " + Join(logged) + "\n";
  if (status.best_step) {
    text += fmt::format("{}the best weights are from step {}\n",
                        status.stop_cause == Cause::kEarlyStopping ? "stopped early; " : "",
                        Count(*status.best_step));
  }
  if (status.skipped_steps > 0)
    text += Count(status.skipped_steps) + " steps were skipped as not finite\n";
  if (status.checkpoint_samples && status.total_samples > 0 && status.state != "finished")
    text += "last checkpoint: after " + Count(*status.checkpoint_samples) + " samples\n";
  if (!status.tables.empty()) {  // dense training would send no rows, so no ratio compares the two
    return text +
           fmt::format("pushed {}, pulled {}\n", Size(status.bytes_pushed),
                       Size(status.bytes_pulled)) +
           EnergyLine(status);
  }
  if (status.push_ratio.value_or(1) < 1 && status.exchange == "allreduce")
    return text + fmt::format("sent {}, and received as much\n", Size(status.bytes_pushed)) +
           EnergyLine(status);
  return text +
         fmt::format("pushed {}, pulled {}: {} and {} less than dense float32\n",
                     Size(status.bytes_pushed), Size(status.bytes_pulled), Ratio(status.push_ratio),
                     Ratio(status.pull_ratio)) +
         EnergyLine(status);
}

std::string WarningLines(const JobStatus& status) {
  std::string text;
  for (const std::string& warning : status.warnings) text += "warning: " + OneLine(warning) + "\n";
  return text;
}

std::string EmbeddingTables(const JobStatus& status) {
  if (status.tables.empty()) return "";
  std::vector<std::vector<std::string>> rows = {
      {"TABLE", "ROWS", "MEMORY", "LOOK-UPS", "UPDATES", "EVICTIONS"}};
  for (const TableStatus& table : status.tables) {
    rows.push_back({OneLine(table.name), Count(table.rows), Size(table.bytes), Count(table.lookups),
                    Count(table.updates), Count(table.evictions)});
  }
  const std::optional<double>& wait = status.row_wait_seconds;
  return "\n" + Table(rows) +
         (wait ? fmt::format("a wait for rows takes {:.2f} ms on average\n", 1e3 * *wait) : "");
}

std::string WorkerTable(const std::vector<WorkerStatus>& workers) {
  std::vector<std::vector<std::string>> rows = {{"WORKER", "HOST", "DEVICE", "STATE", "STEPS",
                                                 "DATA", "COMPUTE", "ENCODE", "WAIT", "PUSHED",
                                                 "PULLED"}};
  const bool relayed = std::ranges::any_of(
      workers, [](const WorkerStatus& worker) { return !worker.relay.empty(); });
  if (relayed) rows[0].emplace_back("RELAY");
  for (const WorkerStatus& worker : workers) {
    const double total =
        worker.data_seconds + worker.compute_seconds + worker.encode_seconds + worker.wait_seconds;
    const auto part = [&](double seconds) {
      return total > 0 ? fmt::format("{:.0f}%", 100 * seconds / total) : "-";
    };
    rows.push_back({OneLine(worker.name), OneLine(worker.host), OneLine(worker.device),
                    OneLine(worker.state), Count(worker.steps), part(worker.data_seconds),
                    part(worker.compute_seconds), part(worker.encode_seconds),
                    part(worker.wait_seconds), Size(worker.bytes_pushed),
                    Size(worker.bytes_pulled)});
    if (relayed) rows.back().push_back(worker.relay.empty() ? "-" : OneLine(worker.relay));
  }
  return Table(rows);
}

}  // namespace

std::string ProgressLine(const JobStatus& status) {
  if (!status.waiting_for.empty()) return "waiting for " + OneLine(status.waiting_for);
  const std::string traffic =
      status.tables.empty()
          ? fmt::format("{} up, {} down", Ratio(status.push_ratio), Ratio(status.pull_ratio))
          : fmt::format("{} up, {} down", Size(status.bytes_pushed), Size(status.bytes_pulled));
  // A script has a loss only if it logs one, and samples only if it uses Weir's sampler.
  if (status.total_samples == 0) {
    return fmt::format("step {}  {}{}", Count(status.steps),
                       status.train_loss ? fmt::format("loss {:.4g}  ", *status.train_loss) : "",
                       traffic);
  }
  const std::string loss = status.train_loss        ? fmt::format("loss {:.4g}", *status.train_loss)
                           : status.total_steps > 0 ? "loss -"
                                                    : "step " + Count(status.steps);
  return fmt::format("epoch {:.2f}/{:.4g}  {}  {} samples/s  {}  {} left", status.epoch,
                     status.epochs, loss, HumanCount(status.samples_per_second), traffic,
                     status.seconds_left ? HumanSeconds(*status.seconds_left) : "-");
}

std::string ResultText(const JobStatus& status) {
  if (status.parameters == 0) return OneLine(status.name) + " stopped before it began\n";
  std::string text =
      fmt::format("{} {}: {} steps", OneLine(status.name), status.state, Count(status.steps));
  text +=
      status.total_samples == 0
          ? " in " + HumanSeconds(status.train_seconds)
          : fmt::format(", {} samples in {} ({} samples/s)", Count(status.samples),
                        HumanSeconds(status.train_seconds), HumanCount(status.samples_per_second));
  if (!status.workers.empty()) text += " on " + OneLine(status.workers[0].device);
  text += "\n";
  if (status.stop_cause == Cause::kScriptFinished) text += OneLine(status.stop_reason) + "\n";
  if (!status.test_loss && status.train_loss) {
    text += fmt::format("training loss {:.4g}\n", *status.train_loss);
  }
  return text + ScoreAndTraffic(status) + WarningLines(status) + EmbeddingTables(status);
}

std::string StatusText(const JobStatus& status) {
  std::string text = fmt::format("{}: {}, {}\n{}\n", OneLine(status.name), OneLine(status.state),
                                 OneLine(status.mode), ProgressLine(status));
  if (status.parameters > 0) {
    text += fmt::format(
        "step {}{}, greatest staleness {}{}\n{}", Count(status.steps),
        status.total_steps > 0 ? " of " + Count(status.total_steps) : "", status.max_staleness,
        status.window ? fmt::format(", window {}", *status.window) : "", ScoreAndTraffic(status));
  }
  if (!status.bottleneck.empty()) {
    text += "bottleneck: " + OneLine(status.bottleneck);
    text += status.limit.empty() ? "\n" : " (limit: " + OneLine(status.limit) + ")\n";
  }
  if (!status.advice.empty()) text += "to go faster: " + OneLine(status.advice) + "\n";
  text += WarningLines(status) + EmbeddingTables(status);
  return status.workers.empty() ? text : text + "\n" + WorkerTable(status.workers);
}

}  // namespace weir
