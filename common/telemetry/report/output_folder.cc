#include "common/telemetry/report/output_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "common/base/log.h"
#include "common/telemetry/report/history_thinning.h"
#include "common/telemetry/report/run_report.h"

namespace weir {
namespace {

constexpr const char* kEndpoints = "/endpoints.json";
constexpr size_t kMaxJsonBytes = 16'000'000;
constexpr int64_t kLeastThinnedBytes = 512 << 10;

// Whether `path` still names the open file.
bool StillAt(const Descriptor& file, const std::string& path) {
  struct stat open_file {};
  struct stat named {};
  return fstat(file.get(), &open_file) == 0 && stat(path.c_str(), &named) == 0 &&
         open_file.st_ino == named.st_ino;
}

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
  return WriteFile(path_ + kEndpoints, endpoints_ = Dump(json));
}

Status OutputFolder::Begin(bool continues) {
  std::error_code unused;
  if (!continues) {
    for (const auto& file : std::filesystem::directory_iterator(CheckpointsPath(path_), unused)) {
      if (file.path().extension() == ".ckpt" || file.path().extension() == ".rows")
        unlink(file.path().c_str());
    }
    unlink(ModelPath(path_).c_str());
    unlink(BestPath(path_).c_str());
    RemoveTableFiles(TablesPath(path_));
  }
  unlink(SummaryPath(path_).c_str());
  unlink(ReportPath(path_).c_str());
  return OpenHistory(continues ? 0 : O_TRUNC);
}

Status OutputFolder::OpenHistory(int flags) {
  const std::string path = HistoryPath(path_);
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | flags, 0666));
  if (!file.valid()) return Failed("cannot write {}: {}", path, SystemError());
  history_ = std::move(file);
  return OkStatus();
}

// A failure is tried again with the next line. Another job may have claimed a new folder of this
// name, and its files are then left alone.
void OutputFolder::RestoreIfRemoved() {
  if (!StillAt(lock_, path_)) {
    StatusOr<Descriptor> lock = LockFolder(path_, "output", "job");
    if (!lock.ok()) return;
    lock_ = *std::move(lock);
    LogWarning("{} was removed, and is made again", path_);
  }
  if (!StillAt(history_, HistoryPath(path_)) && OpenHistory(0).ok()) thinned_bytes_ = 0;
  if (!endpoints_.empty() && access((path_ + kEndpoints).c_str(), F_OK) != 0)
    WriteFile(path_ + kEndpoints, endpoints_).IgnoreError();
}

Status OutputFolder::Thin() {
  WEIR_TRY(WriteFile(HistoryPath(path_), ThinnedHistory(HistoryPath(path_))));
  return OpenHistory(0);
}

Status OutputFolder::AppendHistory(const std::string& line) {
  if (!history_.valid()) return OkStatus();
  RestoreIfRemoved();
  if (lseek(history_.get(), 0, SEEK_END) > std::max(kLeastThinnedBytes, 2 * thinned_bytes_) &&
      StillAt(history_, HistoryPath(path_))) {
    WarnIfFailed(Thin());
    thinned_bytes_ = lseek(history_.get(), 0, SEEK_END);
  }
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
