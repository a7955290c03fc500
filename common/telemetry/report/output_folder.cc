#include "common/telemetry/report/output_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "common/base/log.h"
#include "common/telemetry/report/run_report.h"

namespace weir {
namespace {

constexpr const char* kEndpoints = "/endpoints.json";
constexpr size_t kMaxJsonBytes = 16'000'000;

}  // namespace

void WarnIfFailed(const Status& status) {
  if (!status.ok()) LogWarning("{}", Reason(status));
}

StatusOr<OutputFolder> OutputFolder::Claim(const std::string& path) {
  WEIR_ASSIGN(Descriptor lock, LockFolder(path, "output", "job"));
  return OutputFolder(path, std::move(lock));
}

OutputFolder::~OutputFolder() {
  if (lock_.valid()) unlink((path_ + kEndpoints).c_str());
}

StatusOr<JobStatus> OutputFolder::ReadSummary(const std::string& path) {
  WEIR_ASSIGN(const std::string text, ReadFile(SummaryPath(path), kMaxJsonBytes));
  return ParseJobStatus(text);
}

StatusOr<Address> OutputFolder::ReadCoordinator(const std::string& path) {
  WEIR_ASSIGN(const std::string text, ReadFile(path + kEndpoints, kMaxJsonBytes));
  try {
    return Address::Parse(Json::parse(text).at("servers").at(0).get<std::string>());
  } catch (const Json::exception&) {
    return Invalid("{}{} is damaged", path, kEndpoints);
  }
}

Status OutputFolder::WriteEndpoints(const std::vector<Address>& servers,
                                    const std::string& metrics_address) {
  Json json;
  for (const Address& server : servers) json["servers"].push_back(server.ToString());
  json["metrics_address"] = metrics_address;
  return WriteFile(path_ + kEndpoints, Dump(json));
}

Status OutputFolder::Begin(bool continues) {
  const std::string history = HistoryPath(path_);
  std::error_code unused;
  if (!continues) {
    for (const auto& file : std::filesystem::directory_iterator(CheckpointsPath(path_), unused)) {
      if (file.path().extension() == ".ckpt") unlink(file.path().c_str());
    }
    unlink(ModelPath(path_).c_str());
    unlink(BestPath(path_).c_str());
  }
  unlink(SummaryPath(path_).c_str());
  unlink(ReportPath(path_).c_str());
  history_ = Descriptor(open(
      history.c_str(), O_WRONLY | O_CREAT | (continues ? O_APPEND : O_TRUNC) | O_CLOEXEC, 0666));
  return history_.valid() ? OkStatus() : Failed("cannot write {}: {}", history, SystemError());
}

Status OutputFolder::AppendHistory(const std::string& line) {
  if (!history_.valid()) return OkStatus();
  const off_t end = lseek(history_.get(), 0, SEEK_END);
  const bool failed_before = std::exchange(history_fails_, !WriteAll(history_.get(), line));
  if (!history_fails_) return OkStatus();
  Status failure = Failed("cannot write {}: {}", HistoryPath(path_), SystemError());
  // Remove the partly written line. If that fails too, stop writing the history.
  if (ftruncate(history_.get(), end) != 0) history_ = Descriptor();
  return failed_before ? OkStatus() : failure;
}

Status OutputFolder::WriteSummary(const JobStatus& status) {
  WEIR_TRY(WriteFile(SummaryPath(path_), ToJson(status)));
  return WriteFile(ReportPath(path_), ReportPage({ReadRun(path_, status)}));
}

}  // namespace weir
