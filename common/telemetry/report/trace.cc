#include "common/telemetry/report/trace.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/time.h"

namespace weir {
namespace {

constexpr std::string_view kHead = R"([{"name":"weir_trace","ph":"M","pid":0,"args":{}})";
constexpr std::string_view kTail = "\n]\n";
constexpr off_t kMostFileBytes = off_t{256} << 20;  // a browser cannot open a much larger trace
constexpr size_t kMostWaitingBytes = size_t{16} << 20;
constexpr double kShortestSpanSeconds = 1e-5;
constexpr double kLockWaitSeconds = 2;

bool Holds(int fd, off_t at, std::string_view expected) {
  std::string found(expected.size(), '\0');
  return pread(fd, found.data(), found.size(), at) == std::ssize(found) && found == expected;
}

bool WriteAt(int fd, off_t at, std::string_view bytes) {
  return lseek(fd, at, SEEK_SET) == at && WriteAll(fd, bytes);
}

bool RetryBriefly(const std::function<bool()>& attempt) {
  for (const double end = Now() + kLockWaitSeconds; Now() < end;
       absl::SleepFor(absl::Milliseconds(2))) {
    if (attempt()) return true;
  }
  return false;
}

// Returns false only if another process holds the lock. Any other failure means that the file
// system has no locks, and the trace is then written without one.
bool TryLock(int fd) { return flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

std::string Quoted(const std::string& text) {
  std::string quoted = Dump(text);
  quoted.pop_back();
  return quoted;
}

StatusOr<Descriptor> OpenFile(const std::string& path, bool afresh) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
  const int fd = file.get();
  const auto failure = [&] { return Invalid("--trace: cannot write {}: {}", path, SystemError()); };
  if (!file.valid()) return failure();
  if (!RetryBriefly([=] { return TryLock(fd); }))
    return Invalid("--trace: another process keeps {} locked", path);
  struct stat facts {};
  if (fstat(fd, &facts) != 0) return failure();
  if (!S_ISREG(facts.st_mode) || (facts.st_size > 0 && !Holds(fd, 0, kHead)))
    return Invalid("--trace: {} is there already, and is not a trace", path);
  if ((afresh || facts.st_size == 0) &&
      (ftruncate(fd, 0) != 0 || !WriteAt(fd, 0, fmt::format("{}{}", kHead, kTail))))
    return failure();
  flock(fd, LOCK_UN);
  return file;
}

}  // namespace

// The trace uses a random process id, because real ones repeat across machines and containers.
Trace::Trace(std::string path, Descriptor file)
    : path_(std::move(path)),
      file_(std::move(file)),
      process_(static_cast<uint32_t>(UniqueId() % 1'000'000'000 + 1)),
      unix_offset_(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()) - Now()) {}

Status Trace::Clear(const std::string& path) { return OpenFile(path, /*afresh=*/true).status(); }

std::unique_ptr<Trace> Trace::Open(const std::string& path, const std::string& process) {
  if (path.empty()) return nullptr;
  StatusOr<Descriptor> file = OpenFile(path, /*afresh=*/false);
  if (!file.ok()) {
    LogWarning("{}; {} goes on without it", Reason(file.status()), process);
    return nullptr;
  }
  std::unique_ptr<Trace> trace(new Trace(path, *std::move(file)));
  trace->events_ =
      ",\n" + fmt::format(R"({{"name":"process_name","ph":"M","pid":{},"args":{{"name":{}}}}})",
                          trace->process_, Quoted(process));
  return trace;
}

void Trace::Flush() {
  RetryBriefly([this] { return Write(); });
}

void Trace::Span(const char* name, double seconds, double ago) {
  if (!file_.valid() || seconds < kShortestSpanSeconds) return;
  // Times are rounded to whole microseconds and clamped, so that no two spans overlap.
  const double now = Now();
  const double end = std::max(std::floor(1e6 * (unix_offset_ + now - ago)), last_end_);
  const double begin = std::max(end - std::round(1e6 * seconds), std::exchange(last_end_, end));
  events_ +=
      ",\n" +
      fmt::format(R"({{"name":"{0}","ph":"X","pid":{1},"tid":{1},"ts":{2:.0f},"dur":{3:.0f}}})",
                  name, process_, begin, end - begin);
  WriteIfDue(now);
}

void Trace::Mark(const std::string& text) {
  if (!file_.valid()) return;
  events_ +=
      ",\n" + fmt::format(R"({{"name":{0},"ph":"i","s":"p","pid":{1},"tid":{1},"ts":{2:.0f}}})",
                          Quoted(text), process_, 1e6 * (unix_offset_ + Now()));
  WriteIfDue(Now());
}

void Trace::WriteIfDue(double now) {
  if (now < next_write_) return;
  next_write_ = now + 1;
  if (!Write() && events_.size() > kMostWaitingBytes) Stop("another process keeps it locked");
}

bool Trace::Write() {
  if (!file_.valid() || events_.empty()) return true;
  const int fd = file_.get();
  if (!TryLock(fd)) return false;
  const off_t tail = lseek(fd, 0, SEEK_END) - std::ssize(kTail);
  if (tail >= kMostFileBytes) {
    Stop("it has reached 256 MiB");
  } else if (!Holds(fd, tail, kTail)) {
    Stop("something else has changed it");
  } else if (!WriteAt(fd, tail, events_.append(kTail))) {
    const std::string reason = SystemError();
    if (ftruncate(fd, tail + std::ssize(kTail)) == 0) WriteAt(fd, tail, kTail);
    Stop(reason);
  } else {
    flock(fd, LOCK_UN);
  }
  events_.clear();
  return true;
}

void Trace::Stop(const std::string& reason) {
  LogWarning("the trace in {} ends here: {}", path_, reason);
  // The unlock is explicit, because a forked data loader may still have the descriptor open.
  flock(file_.get(), LOCK_UN);
  file_ = Descriptor();
  events_ = {};
}

}  // namespace weir
