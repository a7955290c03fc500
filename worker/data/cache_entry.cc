#include "worker/data/cache_entry.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <chrono>
#include <climits>

#include "common/base/files.h"
#include "common/base/process.h"

namespace weir {
namespace {

constexpr uint64_t kMagic = 0x3141544144524957;  // "WIRDATA1"
constexpr int64_t kUnusedSeconds = int64_t{30} * 24 * 3600;

// The end of an entry's file. Entries are not synced to disk, because that would take longer than
// parsing. Only a power loss can then damage an entry, so its values are verified on the first use
// after each boot.
struct Trailer {
  uint64_t magic = kMagic;
  uint64_t value_bytes = 0;
  uint64_t description_bytes = 0;
  uint64_t source_bytes = 0;
  uint64_t stamp = 0;
  uint64_t source_stamp = 0;
  uint64_t description_checksum = 0;
  uint64_t checksum = 0;
  uint64_t boot = 0;
};

uint64_t Hash(std::string_view bytes, uint64_t seed = 0) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

template <typename T>
std::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

struct Entry {
  Descriptor file;
  struct stat facts {};
  Trailer trailer;

  off_t trailer_offset() const { return facts.st_size - static_cast<off_t>(sizeof(trailer)); }

  bool Open(const std::string& path) {
    file = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (fstat(file.get(), &facts) != 0 ||
        pread(file.get(), &trailer, sizeof(trailer), trailer_offset()) != sizeof(trailer))
      return false;
    const auto before = static_cast<uint64_t>(trailer_offset());
    return trailer.magic == kMagic && trailer.source_bytes < PATH_MAX &&
           std::max(trailer.value_bytes, trailer.description_bytes) <= before &&
           trailer.value_bytes + trailer.description_bytes + trailer.source_bytes == before;
  }
};

}  // namespace

std::optional<Stamp> Stamp::Of(const std::vector<std::string>& paths) {
  const double now =
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  Stamp stamp;
  for (const std::string& path : paths) {
    struct stat facts {};
    if (stat(path.c_str(), &facts) != 0 || !S_ISREG(facts.st_mode)) return std::nullopt;
    const timespec& changed = facts.st_ctim;
    const std::array<int64_t, 6> state = {static_cast<int64_t>(facts.st_ino),
                                          facts.st_size,
                                          facts.st_mtim.tv_sec,
                                          facts.st_mtim.tv_nsec,
                                          changed.tv_sec,
                                          changed.tv_nsec};
    stamp.hash = Hash(BytesOf(state), stamp.hash);
    stamp.bytes += facts.st_size;
    const double tick = changed.tv_nsec == 0 ? 2 : 0.02;  // some file systems count whole seconds
    const double age =
        now - static_cast<double>(changed.tv_sec) - 1e-9 * static_cast<double>(changed.tv_nsec);
    stamp.unsettled_seconds = std::max(stamp.unsettled_seconds, tick - std::abs(age));
  }
  return stamp;
}

CacheValue WithChecksum(std::shared_ptr<const char> values, size_t bytes, std::string description) {
  const uint64_t checksum = Hash({values.get(), bytes}, Hash(description));
  return {std::move(values), std::move(description), checksum};
}

Status FinishEntry(Spool& spool, const CacheValue& made, const std::string& source,
                   const Stamp& stamp) {
  const Trailer trailer{.value_bytes = spool.size(),
                        .description_bytes = made.description.size(),
                        .source_bytes = source.size(),
                        .stamp = stamp.hash,
                        .source_stamp = Stamp::Of({source}).value_or(Stamp()).hash,
                        .description_checksum = Hash(made.description),
                        .checksum = made.checksum,
                        .boot = BootId()};
  WEIR_TRY(spool.Write(spool.size(), made.description));
  return spool.Write(spool.size(), source + std::string(BytesOf(trailer)));
}

std::optional<CacheValue> OpenEntry(const std::string& path, const Stamp& stamp) {
  Entry entry;
  if (!entry.Open(path) || entry.trailer.stamp != stamp.hash) return std::nullopt;
  Trailer& trailer = entry.trailer;
  const auto mapped = MapFile(entry.file.get(), entry.facts.st_size);
  if (!mapped.ok()) return std::nullopt;
  CacheValue made{*mapped,
                  std::string(mapped->get() + trailer.value_bytes, trailer.description_bytes),
                  trailer.checksum, /*mapped=*/true};
  if (Hash(made.description) != trailer.description_checksum) return std::nullopt;
  if (trailer.boot != BootId() || trailer.boot == 0) {
    if (WithChecksum(made.values, trailer.value_bytes, made.description).checksum !=
        trailer.checksum)
      return std::nullopt;
    trailer.boot = BootId();
    // The file is reopened through its descriptor, because the path may name another entry by now.
    const Descriptor writable(
        open(fmt::format("/proc/self/fd/{}", entry.file.get()).c_str(), O_WRONLY | O_CLOEXEC));
    std::ignore = pwrite(writable.get(), &trailer, sizeof(trailer), entry.trailer_offset());
  }
  futimens(entry.file.get(), nullptr);
  return made;
}

bool IsStale(const std::string& path) {
  Entry entry;
  const bool known = entry.Open(path);
  if (entry.file.valid() && time(nullptr) - entry.facts.st_mtim.tv_sec > kUnusedSeconds)
    return true;
  if (!known) return false;  // another version of Weir may have written it
  std::string source(entry.trailer.source_bytes, '\0');
  const auto offset = entry.trailer_offset() - static_cast<off_t>(source.size());
  return pread(entry.file.get(), source.data(), source.size(), offset) == std::ssize(source) &&
         Stamp::Of({source}).value_or(Stamp()).hash != entry.trailer.source_stamp;
}

}  // namespace weir
