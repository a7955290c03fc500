#include "worker/data/cache.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <filesystem>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/time.h"
#include "common/protocol/ending.h"
#include "worker/data/cache_entry.h"

namespace weir {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLeastSourceBytes = 1'000'000;  // smaller files are read in milliseconds
constexpr double kStallSeconds = 60;
constexpr const char* kEntry = ".weir-data";
constexpr const char* kUnfinished = ".weir-part";

// Marks a failure as the cache's own, after which Cached falls back to memory.
Status CacheError(const std::string& cause) { return absl::ResourceExhaustedError(cause); }

StatusOr<std::string> MakeFolder(const CacheSpec& spec) {
  fs::path folder = spec.folder;
  if (folder.empty()) {
    const char* caches = std::getenv("XDG_CACHE_HOME");
    const char* home = std::getenv("HOME");
    const bool named = caches != nullptr && *caches == '/';
    if (!named && home == nullptr) return CacheError("HOME is not set");
    folder = (named ? fs::path(caches) : fs::path(home) / ".cache") / "weir" / "data";
  }
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return CacheError(fmt::format("{}: {}", folder.string(), error.message()));
  return folder;
}

bool HasName(const Descriptor& file, const std::string& path) {
  struct stat held {};
  struct stat named {};
  return fstat(file.get(), &held) == 0 && stat(path.c_str(), &named) == 0 &&
         held.st_ino == named.st_ino;
}

// The exclusive right to build one entry, held as a lock on the unfinished file. The destructor
// deletes that file unless it has been renamed.
struct Claim {
  std::string path;
  Descriptor file = Descriptor();

  // Returns false if another process holds the lock.
  StatusOr<bool> Try() {
    Descriptor opened(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    const bool locked = opened.valid() && flock(opened.get(), LOCK_EX | LOCK_NB) == 0;
    if (!locked && errno != EWOULDBLOCK)
      return CacheError(fmt::format("{}: {}", path, SystemError()));
    // The previous holder may have renamed the file since it was opened here.
    if (!locked || !HasName(opened, path)) return false;
    file = std::move(opened);
    return true;
  }

  ~Claim() {
    if (HasName(file, path)) unlink(path.c_str());
    flock(file.get(), LOCK_UN);  // closing does not unlock a file that is still mapped
  }
};

// Deletes stale entries, and unfinished ones that no process is writing.
void DeleteStaleEntries(const std::string& folder) {
  std::error_code unused;
  for (fs::directory_iterator next(folder, unused), end; next != end; next.increment(unused)) {
    const fs::path& path = next->path();
    if (path.extension() == kEntry && IsStale(path)) unlink(path.c_str());
    if (path.extension() == kUnfinished) Claim{path}.Try().IgnoreError();
  }
}

StatusOr<CacheValue> Make(int file, const Maker& make,
                          const std::function<Status(Spool&, CacheValue&)>& finish = nullptr) {
  Spool spool(file);
  WEIR_ASSIGN(std::string description, make(spool));
  WEIR_ASSIGN(std::shared_ptr<const char> values, spool.Finish());
  CacheValue made = WithChecksum(std::move(values), spool.size(), std::move(description));
  if (finish) WEIR_TRY(finish(spool, made));
  return made;
}

StatusOr<CacheValue> Build(const Claim& claim, const std::string& entry,
                           const std::vector<std::string>& sources, const Stamp& stamp,
                           const Maker& make) {
  DeleteStaleEntries(fs::path(entry).parent_path());
  unlink(entry.c_str());
  if (ftruncate(claim.file.get(), 0) != 0) return CacheError(SystemError());
  absl::SleepFor(absl::Seconds(stamp.unsettled_seconds));
  return Make(claim.file.get(), make, [&](Spool& spool, CacheValue& made) -> Status {
    if (Stamp::Of(sources).value_or(Stamp()).hash != stamp.hash)
      return Invalid("{}: it changed while it was being read", sources[0]);
    made.mapped = true;
    WEIR_TRY(FinishEntry(spool, made, sources[0], stamp));
    return rename(claim.path.c_str(), entry.c_str()) == 0 ? OkStatus() : CacheError(SystemError());
  });
}

StatusOr<CacheValue> FindOrBuild(const CacheSpec& spec, std::vector<std::string> sources,
                                 std::string request, const Stamp& stamp, const Maker& make) {
  WEIR_ASSIGN(const std::string folder, MakeFolder(spec));
  std::error_code unused;
  for (std::string& source : sources) {
    if (const fs::path real = fs::canonical(source, unused); !real.empty()) source = real;
    request += '\0' + source;
  }
  const std::string stem =
      fmt::format("{}/{:016x}", folder, XXH3_64bits(request.data(), request.size()));
  Claim claim{stem + kUnfinished};
  WaitTimer stall;
  for (uintmax_t size = 0;;) {
    if (std::optional<CacheValue> made = OpenEntry(stem + kEntry, stamp)) return *std::move(made);
    if (claim.file.valid()) return Build(claim, stem + kEntry, sources, stamp, make);
    WEIR_ASSIGN(const bool claimed, claim.Try());
    if (claimed) continue;
    if (LeaveRequested()) return ToldToLeave();
    if (const uintmax_t now = fs::file_size(claim.path, unused); std::exchange(size, now) != now)
      stall.Reset();
    if (stall.Advance(Now()) > kStallSeconds)
      return CacheError(fmt::format("the process that writes {} has stalled", claim.path));
    absl::SleepFor(absl::Milliseconds(10));
  }
}

}  // namespace

StatusOr<CacheValue> Cached(const CacheSpec& spec, const std::vector<std::string>& sources,
                            const std::string& request, const Maker& make) {
  const std::optional<Stamp> stamp = Stamp::Of(sources);
  if (spec.enabled && stamp && stamp->bytes >= kLeastSourceBytes) {
    StatusOr<CacheValue> made = FindOrBuild(spec, sources, request, *stamp, make);
    if (!absl::IsResourceExhausted(made.status())) return made;
    LogWarning("the data cache cannot be used, so the data is kept in memory: {}",
               Reason(made.status()));
  }
  return Make(/*file=*/-1, make);
}

}  // namespace weir
