#include "planner/catalog.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/names.h"
#include "planner/gpus.h"
#include "planner/records.h"
#include "worker/table/cells.h"
#include "worker/table/number.h"

namespace weir {
namespace {

constexpr double kGib = 0x1p30;  // clouds that list memory in GB mean GiB

// Figures in the row take precedence over Weir's built-in table of GPUs. Returns false if the two
// together do not give all of the GPU's figures.
bool ReadGpu(Records& table, size_t row, Machine& machine) {
  std::string name = table.Text(row, "gpu");
  if (IsMissing(name) || name == "-") name.clear();
  const double count = table.Number(row, "gpus", 0, 1024).value_or(name.empty() ? 0 : 1);
  if (count != std::floor(count)) table.Fail(row, "gpus", "expected a whole number");
  machine.gpus = static_cast<int>(count);
  if (machine.gpus == 0) return true;
  if (name.empty()) table.Fail(row, "gpu", "the machine has GPUs, so their name is needed");
  DeviceSheet& gpu = machine.gpu = FindGpu(name).value_or(DeviceSheet{name});
  if (const auto teraflops = table.Number(row, "gpu_tflops", 1e-6))
    gpu.flops.fill(1e12 * *teraflops);
  if (const auto rate = table.Number(row, "gpu_gb_per_second", 1e-6))
    gpu.bytes_per_second = 1e9 * *rate;
  if (const auto memory = table.Number(row, "gpu_memory_gb", 1e-6))
    gpu.memory_bytes = kGib * *memory;
  return gpu.flops[0] > 0 && gpu.bytes_per_second > 0 && gpu.memory_bytes > 0;
}

}  // namespace

StatusOr<Catalog> ReadCatalog(const std::string& path) {
  WEIR_ASSIGN(Records table, Records::Read(path, {"name", "vcpus", "memory_gb", "usd_per_hour"}));
  WEIR_TRY(table.CheckOptional(NameList("name", "vcpus", "memory_gb", "usd_per_hour",
                                        "spot_usd_per_hour", "speed", "interruptions_per_hour",
                                        "link_mbit", "gpu", "gpus", "gpu_tflops",
                                        "gpu_gb_per_second", "gpu_memory_gb")));
  Catalog catalog;
  std::set<std::string> names;
  for (size_t row = 0; row < table.size(); ++row) {
    Machine machine;
    machine.name = table.Text(row, "name");
    machine.vcpus = table.RequiredNumber(row, "vcpus", 0.01, 1e5);
    machine.memory_bytes = kGib * table.RequiredNumber(row, "memory_gb", 0.01, 1e7);
    const std::optional<double> price = table.Price(row, "usd_per_hour");
    if (!price) table.Fail(row, "usd_per_hour", "a number is missing");
    machine.usd_per_hour = price.value_or(0);
    machine.spot_usd_per_hour = table.Price(row, "spot_usd_per_hour");
    machine.speed = table.Number(row, "speed", 0.01, 100).value_or(1);
    machine.interruptions_per_hour = table.Number(row, "interruptions_per_hour", 0, 100);
    if (machine.spot_usd_per_hour == 0 && machine.usd_per_hour > 0)
      machine.spot_usd_per_hour.reset();
    if (const auto mbit = table.Number(row, "link_mbit", 1e-3, 1e9))
      machine.link = BytesPerSecond(*mbit);
    if (machine.name.empty()) table.Fail(row, "name", "it is empty");
    if (!names.insert(machine.name).second)
      table.Fail(row, "name", Quote(machine.name) + " is there twice");
    const bool known = ReadGpu(table, row, machine);
    if (machine.gpus > 0 && LacksKernels(machine.gpu.name)) {
      if (std::ranges::count(catalog.unsupported_gpus, machine.gpu.name) == 0)
        catalog.unsupported_gpus.push_back(machine.gpu.name);
    } else if (known) {
      catalog.machines.push_back(std::move(machine));
    } else if (std::ranges::count(catalog.unknown_gpus, machine.gpu.name) == 0) {
      catalog.unknown_gpus.push_back(machine.gpu.name);
    }
  }
  WEIR_TRY(table.status());
  return catalog;
}

}  // namespace weir
