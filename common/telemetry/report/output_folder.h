// The files that the coordinator writes into a job's `output` folder.
#pragma once

#include <string>

#include "common/base/address.h"
#include "common/base/files.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

// Logs a failure as a warning. Use it for writes to the output folder, because a full disk should
// not stop training.
void WarnIfFailed(const Status& status);

// A job's output folder. The object holds a lock on the folder, so that only one job at a time
// writes there. Its destructor removes endpoints.json.
class OutputFolder {
 public:
  // Creates and locks the folder. Fails as bad input if a job is running there.
  static StatusOr<OutputFolder> Claim(const std::string& path);
  OutputFolder(OutputFolder&&) = default;
  ~OutputFolder();

  static std::string ModelPath(const std::string& path) { return path + "/model.safetensors"; }
  static std::string BestPath(const std::string& path) { return path + "/best.safetensors"; }
  static std::string TablesPath(const std::string& path) { return path + "/tables"; }
  static std::string SummaryPath(const std::string& path) { return path + "/summary.json"; }
  static std::string ReportPath(const std::string& path) { return path + "/report.html"; }
  static std::string HistoryPath(const std::string& path) { return path + "/history.jsonl"; }
  static std::string CheckpointsPath(const std::string& path) { return path + "/checkpoints"; }
  static StatusOr<JobStatus> ReadSummary(const std::string& path);
  // Returns the address of shard 0 of the job that is running in that folder, from endpoints.json.
  static StatusOr<Address> ReadCoordinator(const std::string& path);

  Status WriteEndpoints(const std::vector<Address>& servers, const std::string& metrics_address);

  // Call this when training begins. It removes the old summary and report, and opens the history.
  // Unless the job `continues` the run in this folder, it also removes that run's checkpoints,
  // models and history.
  Status Begin(bool continues);
  // Appends a line to history.jsonl. Only the first of several consecutive failures is returned, so
  // that the caller warns once. If the folder or its files have been removed, it first makes them
  // again. A history that has grown long is thinned out.
  Status AppendHistory(const std::string& line);
  // Writes summary.json and report.html.
  Status WriteSummary(const JobStatus& status);

 private:
  OutputFolder(std::string path, Descriptor lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  Status OpenHistory(int flags);
  void RestoreIfRemoved();
  Status Thin();

  std::string path_;
  Descriptor lock_;
  Descriptor history_;
  bool history_fails_ = false;
  int64_t thinned_bytes_ = 0;  // the history's size after it was last thinned out
  std::string endpoints_;      // the text of endpoints.json
};

}  // namespace weir
