#include <filesystem>

#include "common/base/files.h"
#include "common/telemetry/energy/meter.h"
#include "server/control/energy_totals.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

namespace fs = std::filesystem;

struct Folder {
  fs::path path;

  Folder() {
    std::string name = fs::temp_directory_path() / "weir-energy-XXXXXX";
    path = mkdtemp(name.data());
  }
  ~Folder() { fs::remove_all(path); }

  void Put(const std::string& file, const std::string& line) const {
    fs::create_directories((path / file).parent_path());
    Must(WriteFile(path / file, line + "\n"));
  }

  void Zone(const std::string& zone, const std::string& name, int64_t microjoules) const {
    Put(zone + "/name", name);
    Put(zone + "/max_energy_range_uj", "262143328850");
    Put(zone + "/energy_uj", std::to_string(microjoules));
  }
};

TEST_CASE("RAPL sums the microjoules of packages and their memory, and counts nothing twice",
          "[energy]") {
  const Folder sysfs;
  const auto set = [&](int64_t joules) {
    sysfs.Put("intel-rapl/enabled", "1");
    sysfs.Zone("intel-rapl:0", "package-0", 1'000'000 * joules);
    sysfs.Zone("intel-rapl:0:0", "core", 700'000 * joules);
    sysfs.Zone("intel-rapl:0:1", "dram", 100'000 * joules);
    sysfs.Zone("intel-rapl:1", "package-1", 2'000'000 * joules);
    sysfs.Zone("intel-rapl:2", "psys", 5'000'000 * joules);
    sysfs.Zone("intel-rapl-mmio:0", "package-0", 1'000'000 * joules);
  };
  set(100);
  const std::vector<EnergyCounter> counters = OpenRapl(sysfs.path);
  REQUIRE(counters.size() == 1);
  CHECK(counters[0].id == OpenRapl(sysfs.path)[0].id);
  set(110);
  CHECK(counters[0].read() == Approx(31));
  CHECK(counters[0].read() == 0);
}

TEST_CASE("a RAPL counter wraps at its range, and a failed reading loses nothing", "[energy]") {
  const Folder sysfs;
  sysfs.Zone("intel-rapl:0", "package-0", 262'143'328'850 - 2'000'000);
  const EnergyCounter counter = OpenRapl(sysfs.path).at(0);
  sysfs.Put("intel-rapl:0/energy_uj", "");
  CHECK(counter.read() == 0);
  sysfs.Put("intel-rapl:0/energy_uj", "3000000");
  CHECK(counter.read() == Approx(5));
}

TEST_CASE("no counter is opened where RAPL or NVML cannot be read", "[energy]") {
  const Folder sysfs;
  sysfs.Put("intel-rapl:0/name", "package-0");
  CHECK(OpenRapl(sysfs.path).empty());
  CHECK(OpenRapl(sysfs.path / "missing").empty());
  CHECK(OpenNvml(sysfs.path / "missing").empty());
  CHECK(OpenNvml("libm.so.6").empty());
}

TEST_CASE("NVML is read in millijoules, for the GPUs that count them", "[energy]") {
  const Folder gpus;
  gpus.Put("0", "5000000000000");
  gpus.Put("1", "7000");
  setenv("FAKE_NVML_FOLDER", gpus.path.c_str(), 1);
  const std::vector<EnergyCounter> counters = OpenNvml(FAKE_NVML);
  REQUIRE(counters.size() == 2);
  CHECK((counters[0].gpu && counters[0].id != counters[1].id));
  gpus.Put("0", "5000000002500");
  gpus.Put("1", "1000");  // the driver was reloaded
  CHECK(counters[0].read() == Approx(2.5));
  CHECK(counters[1].read() == 0);
  gpus.Put("0", "lost");
  gpus.Put("1", "4000");
  CHECK(counters[0].read() == 0);
  CHECK(counters[1].read() == Approx(3));
  unsetenv("FAKE_NVML_FOLDER");
}

TEST_CASE("a meter splits energy between phases by time, and omits a counter that never moves",
          "[energy]") {
  std::atomic<double> due = 6;
  EnergyMeter meter({{1, false, [&] { return due.exchange(0); }}, {2, true, [] { return 0.0; }}},
                    "2 10 0");
  meter.FinishLoading();
  REQUIRE(meter.meters().size() == 1);
  CHECK(meter.meters()[0].joules.loading == 16);
  CHECK(meter.seconds().loading > 2);
  meter.Spend(&PhaseSplit::computing, 3e6);
  meter.Spend(&PhaseSplit::waiting, 1e6);
  due = 8;
  for (int tries = 0; meter.meters()[0].joules.total() < 23 && tries < 10'000; ++tries) {
    absl::SleepFor(absl::Milliseconds(1));
    if (meter.Spend(&PhaseSplit::computing, 3) || meter.Spend(&PhaseSplit::waiting, 1)) {
      meter.Spend(&PhaseSplit::computing, 3e6);
      meter.Spend(&PhaseSplit::waiting, 1e6);
    }
  }
  CHECK(meter.meters()[0].joules.computing == Approx(6).epsilon(1e-3));
  CHECK(meter.meters()[0].joules.waiting == Approx(2).epsilon(1e-3));
}

TEST_CASE("a machine counts once, however many workers it has and whichever of them goes",
          "[energy]") {
  EnergyTotals totals;
  std::optional<Energy> total;
  std::map<uint64_t, Report> reports;
  // Machine M draws M hundred watts, and the worker has run since `start`.
  const auto report = [&](uint64_t worker, uint64_t machine, double start, double now) {
    const double joules = 100 * static_cast<double>(machine) * (now - start);
    const Report after{.meters = {{machine, false, {.computing = joules}}},
                       .metered_seconds = {.computing = now - start}};
    totals.Record(worker, std::exchange(reports[worker], after), after, now, total);
  };
  for (int second = 1; second <= 10; ++second) {
    report(1, 1, 0, second);
    report(2, 1, 0, second);
    report(3, 2, 0, second);
  }
  CHECK(total.value().joules.computing == 3000);
  totals.Forget(1);
  report(4, 1, 5, 11);  // most of this interval is already counted for machine 1
  report(4, 1, 5, 12);
  report(2, 1, 0, 12);
  CHECK(total.value().joules.computing == 3100);
  CHECK(total.value().seconds.computing == 11);
}

}  // namespace
}  // namespace weir
