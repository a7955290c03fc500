#include "common/telemetry/report/job_status.h"

#include <cmath>

#include "common/base/json.h"

namespace weir {
namespace {

// Each Fields function is used for both reading and writing. `S` is the struct, which may be const.
template <typename S, typename Visit>
void WorkerFields(S& worker, Visit visit) {
  visit("name", worker.name);
  visit("host", worker.host);
  visit("device", worker.device);
  visit("metrics_address", worker.metrics_address);
  visit("state", worker.state);
  visit("steps", worker.steps);
  visit("samples", worker.samples);
  visit("bytes_pushed", worker.bytes_pushed);
  visit("bytes_pulled", worker.bytes_pulled);
  visit("data_seconds", worker.data_seconds);
  visit("compute_seconds", worker.compute_seconds);
  visit("encode_seconds", worker.encode_seconds);
  visit("wait_seconds", worker.wait_seconds);
  visit("energy", worker.energy);
  visit("relay", worker.relay);
}

template <typename S, typename Visit>
void TableFields(S& table, Visit visit) {
  visit("name", table.name);
  visit("rows", table.rows);
  visit("bytes", table.bytes);
  visit("lookups", table.lookups);
  visit("updates", table.updates);
  visit("evictions", table.evictions);
  visit("refusals", table.refusals);
}

template <typename S, typename Visit>
void ProgressFields(S& job, Visit visit) {
  visit("steps", job.steps);
  visit("samples", job.samples);
  visit("epoch", job.epoch);
  visit("train_seconds", job.train_seconds);
  visit("paused_seconds", job.paused_seconds);
  visit("samples_per_second", job.samples_per_second);
  visit("train_loss", job.train_loss);
  visit("logged", job.logged);
  visit("bytes_pushed", job.bytes_pushed);
  visit("bytes_pulled", job.bytes_pulled);
  visit("max_staleness", job.max_staleness);
  visit("staleness", job.staleness);
  visit("auto_ratio", job.auto_ratio);
  visit("window", job.window);
  visit("energy_joules", job.used.joules);
}

template <typename S, typename Visit>
void TestFields(S& job, Visit visit) {
  visit("test_loss", job.test_loss);
  visit("test_accuracy", job.test_accuracy);
  visit("validation_loss", job.validation_loss);
  visit("validation_accuracy", job.validation_accuracy);
}

template <typename S, typename Visit>
void StateFields(S& job, Visit visit) {
  visit("state", job.state);
  visit("stop_reason", job.stop_reason);
  visit("stop_cause", job.stop_cause, job.stop_reason);
}

template <typename S, typename Visit>
void JobFields(S& job, Visit visit) {
  visit("name", job.name);
  StateFields(job, visit);
  visit("waiting_for", job.waiting_for);
  visit("mode", job.mode);
  visit("exchange", job.exchange);
  visit("shard", job.shard);
  visit("parameters", job.parameters);
  visit("total_steps", job.total_steps);
  visit("total_samples", job.total_samples);
  visit("epochs", job.epochs);
  ProgressFields(job, visit);
  TestFields(job, visit);
  visit("push_ratio", job.push_ratio);
  visit("pull_ratio", job.pull_ratio);
  visit("skipped_steps", job.skipped_steps);
  visit("refused_pushes", job.refused_pushes);
  visit("diverging", job.diverging);
  visit("warnings", job.warnings);
  visit("mirror_failing", job.mirror_failing);
  visit("checkpoint_samples", job.checkpoint_samples);
  visit("failed_checkpoints", job.failed_checkpoints);
  visit("seconds_left", job.seconds_left);
  visit("bottleneck", job.bottleneck);
  visit("limit", job.limit);
  visit("advice", job.advice);
  visit("best_step", job.best_step);
  visit("fold_seconds", job.aggregate_seconds);
  visit("publish_seconds", job.publish_seconds);
  visit("row_wait_seconds", job.row_wait_seconds);
  visit("energy", job.energy);
  visit("energy_watts", job.used.watts);
  auto& [loading, computing, waiting] = job.used_by_phase;
  visit("loading_joules", loading.joules);
  visit("loading_watts", loading.watts);
  visit("computing_joules", computing.joules);
  visit("computing_watts", computing.watts);
  visit("waiting_joules", waiting.joules);
  visit("waiting_watts", waiting.watts);
}

// Writes fields to JSON. It leaves out empty optionals and empty strings.
struct Writer {
  Json& json;
  template <typename T>
  void operator()(const char* key, const T& value) const {
    json[key] = value;
  }
  void operator()(const char* key, const std::string& value) const {
    if (!value.empty()) json[key] = value;
  }
  void operator()(const char* key, const std::map<std::string, double>& values) const {
    if (!values.empty()) json[key] = values;
  }
  void operator()(const char* key, Cause cause, const std::string& reason) const {
    if (!reason.empty()) json[key] = NameOf(cause);
  }
  template <typename T>
  void operator()(const char* key, const std::optional<T>& value) const {
    if (value) json[key] = *value;
  }
};

struct Reader {
  const Json& json;
  template <typename T>
  void operator()(const char* key, T& value) const {
    value = json.value(key, T{});
  }
  // JSON has no number that is not finite, so Writer has written null for one.
  void operator()(const char* key, std::map<std::string, double>& values) const {
    const Json object = json.value(key, Json::object());
    for (const auto& [name, value] : object.items())
      values[name] = value.is_number() ? value.get<double>() : NAN;
  }
  void operator()(const char* key, Cause& cause, const std::string& reason) const {
    cause = ReadCause(
        json.contains(key) ? std::optional(json[key].get<std::string>()) : std::nullopt, reason);
  }
  template <typename T>
  void operator()(const char* key, std::optional<T>& value) const {
    if (json.contains(key) && json[key].is_number()) value = json[key].get<T>();
  }
};

}  // namespace

std::string ToJson(const JobStatus& status) {
  Json json;
  JobFields(status, Writer{json});
  Json& workers = json["workers"] = Json::array();
  for (const WorkerStatus& worker : status.workers)
    WorkerFields(worker, Writer{workers.emplace_back()});
  for (const TableStatus& table : status.tables)
    TableFields(table, Writer{json["tables"].emplace_back()});
  return Dump(json);
}

StatusOr<JobStatus> ParseJobStatus(const std::string& json) {
  try {
    const Json parsed = Json::parse(json);
    JobStatus status;
    JobFields(status, Reader{parsed});
    for (const Json& worker : parsed.value("workers", Json::array())) {
      WorkerFields(status.workers.emplace_back(), Reader{worker});
    }
    for (const Json& table : parsed.value("tables", Json::array()))
      TableFields(status.tables.emplace_back(), Reader{table});
    return status;
  } catch (const Json::exception& error) {
    return Failed("not a job's status: {}", error.what());
  }
}

std::string HistoryLine(const std::string& event, const JobStatus& status,
                        const std::string& detail, const WorkerStatus* gone) {
  Json json = {{"event", event}};
  Writer{json}("detail", detail);
  ProgressFields(status, Writer{json});
  json["worker_count"] = status.workers.size();
  if (status.push_ratio)
    json["dense_bytes"] = std::round(*status.push_ratio * static_cast<double>(status.bytes_pushed));
  if (event == "evaluation" || event == "end") TestFields(status, Writer{json});
  if (event == "end") StateFields(status, Writer{json});
  if (gone != nullptr)
    WorkerFields(*gone, [&](const std::string& key, const auto& value) {
      Writer{json}(("worker_" + key).c_str(), value);
    });
  return Dump(json, /*indent=*/-1);
}

std::optional<WorkerStatus> GoneWorker(const std::string& line) {
  try {
    const Json json = Json::parse(line);
    WorkerStatus worker;
    WorkerFields(worker, [&](const std::string& key, auto& value) {
      Reader{json}(("worker_" + key).c_str(), value);
    });
    return worker.steps > 0 ? std::optional(worker) : std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace weir
