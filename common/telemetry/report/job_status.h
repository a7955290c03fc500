// The state of a job. It is the reply to `weir status`, and is saved as summary.json at the end.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/cause.h"

namespace weir {

inline constexpr const char* kNotAvailable = "not available";

struct EnergyUse {
  std::optional<double> joules;
  std::optional<double> watts;
};

struct WorkerStatus {
  std::string name;
  std::string host;
  std::string device;
  std::string metrics_address;
  std::string state;  // joining, training, idle or closed; a report also uses left
  int64_t steps = 0;
  int64_t samples = 0;
  int64_t bytes_pushed = 0;
  int64_t bytes_pulled = 0;
  double data_seconds = 0;
  double compute_seconds = 0;
  double encode_seconds = 0;
  double wait_seconds = 0;
  std::string energy;  // the kinds of energy counter that it has, such as "RAPL"
  std::string relay;   // the name of the relay that it goes through, if any
};

// One embedding table, over all shards.
struct TableStatus {
  std::string name;
  int64_t rows = 0;
  int64_t bytes = 0;
  int64_t lookups = 0;
  int64_t updates = 0;
  int64_t evictions = 0;
  int64_t refusals = 0;
};

// The status of a whole job. docs/outputs.md describes each field.
struct JobStatus {
  std::string name;
  std::string state;  // waiting, running, finished, stopped, failed
  std::string stop_reason;
  Cause stop_cause = Cause::kOther;  // written only together with stop_reason
  std::string waiting_for;
  std::string bottleneck;
  std::string limit;  // device, coding, data, link, shard or slowest worker
  std::string advice;
  std::string mode;
  std::string exchange;
  int shard = 0;
  int64_t parameters = 0;
  int64_t steps = 0;
  int64_t total_steps = 0;
  int64_t samples = 0;
  int64_t total_samples = 0;
  double epoch = 0;
  double epochs = 0;
  double train_seconds = 0;
  std::optional<double> paused_seconds;
  double samples_per_second = 0;
  std::optional<double> seconds_left;
  std::optional<double> train_loss;
  std::map<std::string, double> logged;  // the latest means of the values that scripts log
  std::optional<double> test_loss;
  std::optional<double> test_accuracy;
  std::optional<double> validation_loss;
  std::optional<double> validation_accuracy;
  std::optional<int64_t> best_step;
  int64_t bytes_pushed = 0;
  int64_t bytes_pulled = 0;
  std::optional<double> push_ratio;
  std::optional<double> pull_ratio;
  std::optional<double> auto_ratio;
  std::optional<int64_t> window;  // if the coordinator chooses it
  int64_t max_staleness = 0;
  std::optional<int64_t> staleness;
  int64_t skipped_steps = 0;
  int64_t refused_pushes = 0;
  bool diverging = false;
  std::vector<std::string> warnings;
  std::optional<int64_t> checkpoint_samples;
  int64_t failed_checkpoints = 0;
  bool mirror_failing = false;
  std::optional<double> aggregate_seconds;
  std::optional<double> publish_seconds;
  std::string energy;  // which counters the energy figures come from
  EnergyUse used;
  std::array<EnergyUse, 3> used_by_phase;  // loading, computing, waiting
  std::vector<WorkerStatus> workers;
  std::vector<TableStatus> tables;
  std::optional<double> row_wait_seconds;  // the mean of the look-ups that waited for a shard
};

std::string ToJson(const JobStatus& status);
StatusOr<JobStatus> ParseJobStatus(const std::string& json);

// Returns one line of history.jsonl. `gone` is the worker that left, for a "leave" event.
// docs/outputs.md lists the events.
std::string HistoryLine(const std::string& event, const JobStatus& status,
                        const std::string& detail = "", const WorkerStatus* gone = nullptr);
// Returns the worker that a line of history.jsonl records as having left. Returns nothing if the
// line has no such worker, or if that worker took no step.
std::optional<WorkerStatus> GoneWorker(const std::string& line);

}  // namespace weir
