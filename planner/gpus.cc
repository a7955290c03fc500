#include "planner/gpus.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "common/base/text.h"

namespace weir {
namespace {

struct Gpu {
  std::string_view name;
  std::array<double, 3> teraflops;  // float32, TF32 and bfloat16, without sparsity
  double gb_per_second;
  double memory_gib;
};

// docs/planning.md gives the sources. On GPUs older than Ampere, Weir multiplies matrices in
// float32 whatever the precision, so their three figures are equal.
constexpr std::array<Gpu, 11> kGpus = {{
    {"t4", {8.1, 8.1, 8.1}, 320, 16},
    {"v100", {15.7, 15.7, 15.7}, 900, 16},
    {"a10", {31.2, 62.5, 125}, 600, 24},
    {"a40", {37.4, 74.8, 149.7}, 696, 48},
    {"a100", {19.5, 156, 312}, 1555, 40},
    {"a100-80gb", {19.5, 156, 312}, 2039, 80},
    {"l4", {30.3, 60, 121}, 300, 24},
    {"l40", {90.5, 90.5, 181}, 864, 48},
    {"h100-pcie", {51.2, 378, 756}, 2000, 80},
    {"h100-80gb", {66.9, 494.7, 989.4}, 3350, 80},
    {"b200", {75, 1125, 2250}, 7700, 180},
}};

// The cards before Turing that clouds offer, with their compute capabilities.
constexpr std::array<std::pair<std::string_view, int>, 6> kOldGpus = {
    {{"k80", 37}, {"m60", 52}, {"p100", 60}, {"p4", 61}, {"p40", 61}, {"v100", 70}}};

std::vector<std::string> WordsOf(std::string_view name) {
  return absl::StrSplit(absl::AsciiStrToLower(std::string(name)), absl::ByAnyChar(" _-(),"));
}

DeviceSheet SheetOf(const Gpu& gpu) {
  DeviceSheet sheet{std::string(gpu.name), gpu.teraflops, 1e9 * gpu.gb_per_second,
                    0x1p30 * gpu.memory_gib};
  for (double& flops : sheet.flops) flops *= 1e12;
  return sheet;
}

}  // namespace

StatusOr<DeviceSheet> FindGpu(std::string_view name) {
  std::string plain =
      absl::StrReplaceAll(absl::AsciiStrToLower(std::string(name)), {{" ", "-"}, {"_", "-"}});
  plain = absl::StrReplaceAll(plain, {{"nvidia-", ""}, {"tesla-", ""}, {"a100-40gb", "a100"}});
  if (plain == "h100") plain = "h100-80gb";
  std::vector<std::string_view> names;
  for (const Gpu& gpu : kGpus) {
    if (gpu.name == plain) return SheetOf(gpu);
    names.push_back(gpu.name);
  }
  return Invalid("unknown GPU '{}'{}", name, Suggest(plain.substr(0, 40), names));
}

std::optional<DeviceSheet> RecogniseGpu(std::string_view device) {
  const std::vector<std::string> words = WordsOf(device);
  std::optional<DeviceSheet> found;
  for (const Gpu& gpu : kGpus) {
    const std::vector<std::string> parts = absl::StrSplit(std::string(gpu.name), '-');
    const auto mentioned = [&](const std::string& part) {
      return std::ranges::count(words, part) > 0;
    };
    if (std::ranges::all_of(parts, mentioned) && (!found || gpu.name.size() > found->name.size()))
      found = SheetOf(gpu);
  }
  return found;
}

bool LacksKernels(std::string_view name) {
  const std::vector<std::string> words = WordsOf(name);
  return std::ranges::any_of(kOldGpus, [&](const auto& old) {
    return old.second < WEIR_OLDEST_GPU && std::ranges::count(words, old.first) > 0;
  });
}

}  // namespace weir
