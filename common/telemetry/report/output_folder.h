// The files that shard 0 leaves in a job's `output`.
#pragma once

#include <string>

#include "common/base/address.h"
#include "common/base/files.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

// For what is written there: a full disk is no reason to stop training.
void WarnOf(const Status& status);

// Holds a lock on the folder, so that one job at a time writes there. Destruction removes
// endpoints.json.
class OutputFolder {
 public:
  // Creates and locks the folder. Fails as bad input if a job is running there.
  static StatusOr<OutputFolder> Claim(const std::string& path);
  OutputFolder(OutputFolder&&) = default;
  ~OutputFolder();

  static std::string ModelPath(const std::string& path) { return path + "/model.safetensors"; }
  static std::string BestPath(const std::string& path) { return path + "/best.safetensors"; }
  static std::string SummaryPath(const std::string& path) { return path + "/summary.json"; }
  static std::string ReportPath(const std::string& path) { return path + "/report.html"; }
  static std::string HistoryPath(const std::string& path) { return path + "/history.jsonl"; }
  static std::string CheckpointsPath(const std::string& path) { return path + "/checkpoints"; }
  static StatusOr<JobStatus> ReadSummary(const std::string& path);
  // The address of shard 0 of the job that is running there.
  static StatusOr<Address> ReadCoordinator(const std::string& path);

  Status WriteEndpoints(const std::vector<Address>& servers, const std::string& metrics_address);

  // Training begins: unless it continues the run that is here, that one's files go.
  Status Begin(bool continues);
  // Of failures in a row, only the first is returned.
  Status AppendHistory(const std::string& line);
  // With report.html.
  Status WriteSummary(const JobStatus& status);

 private:
  OutputFolder(std::string path, Descriptor lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  std::string path_;
  Descriptor lock_;
  Descriptor history_;
  bool history_fails_ = false;
};

}  // namespace weir
