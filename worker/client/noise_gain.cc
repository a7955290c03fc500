#include "worker/client/noise_gain.h"

#include <cmath>
#include <numbers>
#include <sstream>

#include "common/base/random.h"

namespace weir {
namespace {

// Two successive steps in this many are compared. In the first two periods, all steps are.
constexpr int64_t kStepsPerMeasurement = 16;
constexpr double kWeightOfMeasurement = 0.15;
// A GPU copies adjacent values much faster than single ones.
constexpr size_t kSampledRuns = 128;
constexpr uint32_t kSampledRunLength = 16;

StatusOr<std::string> SampleSigns(const BlockStore& store, Device& device) {
  std::pmr::vector<float> values(kSampledRuns * kSampledRunLength, device.host_memory());
  for (size_t run = 0; run < kSampledRuns; ++run) {
    const BlockArrays& block = store.arrays(run * store.blocks().size() / kSampledRuns);
    const uint32_t length = std::min(block.size, kSampledRunLength);
    device.StartDownload(&values[run * kSampledRunLength],
                         block.gradient + RandomBits(0, run) % (block.size - length + 1),
                         length * sizeof(float));
  }
  WEIR_TRY(device.Wait());
  std::string signs;
  for (const float value : values) signs += value > 0 ? '+' : value < 0 ? '-' : '0';
  return signs;
}

}  // namespace

double NoiseGain::Factor(float share) const {
  return 1 / std::sqrt(signal_ + (1 - signal_) * share);
}

Status NoiseGain::Observe(int64_t number, const BlockStore& store, Device& device) {
  const std::string before = std::exchange(signs_, "");
  if (number >= 2 * kStepsPerMeasurement && number % kStepsPerMeasurement >= 2) return OkStatus();
  WEIR_ASSIGN(signs_, SampleSigns(store, device));
  if (before.size() != signs_.size()) return OkStatus();
  double agreeing = 0;
  double nonzero = 0;
  for (size_t i = 0; i < signs_.size(); ++i) {
    if (signs_[i] == '0') continue;
    ++nonzero;
    if (before[i] != '0') agreeing += before[i] == signs_[i] ? 1 : -1;
  }
  const double agreement = std::abs(agreeing) / std::max(nonzero, 1.0);
  signal_ += kWeightOfMeasurement * (std::sin(std::numbers::pi / 2 * agreement) - signal_);
  return OkStatus();
}

std::string NoiseGain::Save() const { return fmt::format("{} {}", signal_, signs_); }

void NoiseGain::Load(const std::string& text) {
  std::istringstream words(text);
  if (double signal = 0; words >> signal && signal >= 0 && signal <= 1) {
    signal_ = signal;
    words >> signs_;
  }
}

}  // namespace weir
