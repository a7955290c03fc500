#include "common/report/output_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "common/report/json.h"

namespace weir {
namespace {

constexpr const char* kSummary = "/summary.json";
constexpr const char* kHistory = "/history.jsonl";
constexpr const char* kEndpoints = "/endpoints.json";
constexpr size_t kMaxJsonBytes = 16'000'000;

}  // namespace

StatusOr<OutputFolder> OutputFolder::Claim(const std::string& path, bool restart) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return Invalid("output: cannot create {}: {}", path, error.message());
  Descriptor lock(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid() || access(path.c_str(), W_OK) != 0) {
    return Invalid("output: cannot write in {}: {}", path, SystemError());
  }
  // Any other failure means that the file system has no locks, which is no reason not to train.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return Invalid("output: another job is running in {}", path);
  }
  if (!restart && std::filesystem::exists(ModelPath(path), error)) {
    return Invalid(
        "output: {} holds a finished job's model; pass --restart to replace it, or set "
        "another output",
        path);
  }
  return OutputFolder(path, std::move(lock));
}

OutputFolder::~OutputFolder() {
  if (lock_.valid()) unlink((path_ + kEndpoints).c_str());
}

StatusOr<JobStatus> OutputFolder::ReadSummary(const std::string& path) {
  WEIR_ASSIGN(const std::string text, ReadFile(path + kSummary, kMaxJsonBytes));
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

Status OutputFolder::Begin() {
  unlink((path_ + kSummary).c_str());
  unlink(ModelPath(path_).c_str());
  const std::string history = path_ + kHistory;
  history_ = Descriptor(open(history.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  return history_.valid() ? OkStatus() : Failed("cannot write {}: {}", history, SystemError());
}

Status OutputFolder::AppendHistory(const std::string& line) {
  if (!history_.valid() || WriteAll(history_.get(), line)) return OkStatus();
  Status failure = Failed("cannot write {}{}: {}", path_, kHistory, SystemError());
  history_ = Descriptor();  // one report is enough
  return failure;
}

Status OutputFolder::WriteSummary(const JobStatus& status) {
  return WriteFile(path_ + kSummary, ToJson(status));
}

}  // namespace weir
