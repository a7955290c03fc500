#include "common/telemetry/energy/counters.h"

#include <dlfcn.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <optional>

#include "common/base/files.h"
#include "common/base/process.h"

namespace weir {
namespace {

std::optional<uint64_t> ReadNumber(const std::string& path) {
  const std::string text = ReadFile(path, 64).value_or("");
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() ? std::optional(number) : std::nullopt;
}

// One RAPL counter. It wraps to zero at `range`, and Read returns the joules since the last read.
struct Zone {
  std::string path;
  uint64_t range;  // in microjoules, like `last`
  uint64_t last;

  double Read() {
    const uint64_t now = ReadNumber(path).value_or(last);
    const uint64_t before = std::exchange(last, now);
    return 1e-6 * static_cast<double>(now >= before ? now - before
                                                    : now + (range - std::min(before, range)));
  }
};

uint64_t IdOf(std::string_view name, uint64_t seed) {
  return XXH3_64bits_withSeed(name.data(), name.size(), seed) | 1;
}

// The few functions of nvml.h that are needed. Each returns 0 on success.
struct Nvml {
  using Device = void*;
  int (*init)() = nullptr;
  int (*count)(unsigned*) = nullptr;
  int (*device)(unsigned, Device*) = nullptr;
  int (*uuid)(Device, char*, unsigned) = nullptr;
  int (*millijoules)(Device, unsigned long long*) = nullptr;

  // The library stays loaded, and in use, until the process ends.
  bool Load(const std::string& path) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    const auto find = [&]<typename F>(F& function, const char* name) {
      return (function = reinterpret_cast<F>(dlsym(library, name))) != nullptr;
    };
    return library != nullptr && find(init, "nvmlInit_v2") &&
           find(count, "nvmlDeviceGetCount_v2") && find(device, "nvmlDeviceGetHandleByIndex_v2") &&
           find(uuid, "nvmlDeviceGetUUID") &&
           find(millijoules, "nvmlDeviceGetTotalEnergyConsumption") && init() == 0;
  }
};

}  // namespace

// Only the package and DRAM zones are summed, so that nothing is counted twice. A package's count
// includes its cores but not its memory. The "psys" zone includes the packages, and intel-rapl-mmio
// is a second view of the same packages.
std::vector<EnergyCounter> OpenRapl(const std::string& powercap) {
  std::vector<Zone> zones;
  std::error_code unused;
  for (std::filesystem::directory_iterator next(powercap, unused), end; next != end;
       next.increment(unused)) {
    const std::filesystem::path& folder = next->path();
    if (!folder.filename().string().starts_with("intel-rapl:")) continue;
    const std::string name = ReadFile(folder / "name", 64).value_or("");
    if (!name.starts_with("package-") && !name.starts_with("dram")) continue;
    const std::optional<uint64_t> range = ReadNumber(folder / "max_energy_range_uj");
    const std::optional<uint64_t> first = ReadNumber(folder / "energy_uj");
    if (range && first) zones.push_back({folder / "energy_uj", *range, *first});
  }
  if (zones.empty()) return {};
  const auto read = [zones]() mutable {
    double joules = 0;
    for (Zone& zone : zones) joules += zone.Read();
    return joules;
  };
  const uint64_t boot = BootId();
  return {{.id = IdOf(boot != 0 ? "" : HostName(), boot), .read = read}};
}

std::vector<EnergyCounter> OpenNvml(const std::string& library) {
  Nvml nvml;
  unsigned count = 0;
  if (!nvml.Load(library) || nvml.count(&count) != 0) return {};
  std::vector<EnergyCounter> counters;
  for (unsigned index = 0; index < count; ++index) {
    Nvml::Device device = nullptr;
    std::array<char, 96> uuid{};
    unsigned long long last = 0;
    if (nvml.device(index, &device) != 0 || nvml.uuid(device, uuid.data(), uuid.size() - 1) != 0 ||
        nvml.millijoules(device, &last) != 0)
      continue;
    const auto read = [nvml, device, last]() mutable {
      unsigned long long now = 0;
      if (nvml.millijoules(device, &now) != 0) return 0.0;
      const unsigned long long before = std::exchange(last, now);
      // The counter goes back to 0 when it is reset, and that reading is dropped.
      return now < before ? 0.0 : 1e-3 * static_cast<double>(now - before);
    };
    counters.push_back({IdOf(uuid.data(), 0), /*gpu=*/true, read});
  }
  return counters;
}

std::vector<EnergyCounter> OpenEnergyCounters() {
  const char* elsewhere = std::getenv("WEIR_POWERCAP");
  std::vector<EnergyCounter> counters =
      OpenRapl(elsewhere != nullptr ? elsewhere : "/sys/class/powercap");
  std::ranges::move(OpenNvml("libnvidia-ml.so.1"), std::back_inserter(counters));
  return counters;
}

}  // namespace weir
