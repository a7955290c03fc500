#include "server/tables/row_optimizer.h"

#include <cmath>

namespace weir {
namespace {

constexpr float kAdagradEps = 1e-10F;
constexpr double kAdamBeta1 = 0.9;
constexpr double kAdamBeta2 = 0.999;
constexpr float kAdamEps = 1e-8F;

void UpdateByAdam(float* __restrict values, float* __restrict means, float* __restrict squares,
                  const float* gradient, size_t width, float rate) {
  for (size_t i = 0; i < width; ++i) {
    means[i] += (gradient[i] - means[i]) * static_cast<float>(1 - kAdamBeta1);
    squares[i] += (gradient[i] * gradient[i] - squares[i]) * static_cast<float>(1 - kAdamBeta2);
    values[i] -= rate * (means[i] / (std::sqrt(squares[i]) + kAdamEps));
  }
}

void UpdateByAdagrad(float* __restrict values, float* __restrict sums, const float* gradient,
                     size_t width, float rate) {
  for (size_t i = 0; i < width; ++i) {
    sums[i] += gradient[i] * gradient[i];
    values[i] -= rate * (gradient[i] / (std::sqrt(sums[i]) + kAdagradEps));
  }
}

// Adds the row's mean square to `sum`, and returns what Adagrad divides by.
float AddMeanSquare(float& sum, const float* gradient, size_t width) {
  float squares = 0;
  for (size_t i = 0; i < width; ++i) squares += gradient[i] * gradient[i];
  sum += squares / static_cast<float>(width);
  return std::sqrt(sum) + kAdagradEps;
}

}  // namespace

RowStep::RowStep(const TableSpec& table, int64_t number, float rate)
    : optimizer_(table.optimizer), width_(table.width), rate_(rate) {
  if (optimizer_ != RowOptimizer::kAdam) return;
  rate_ = static_cast<float>(rate * std::sqrt(1 - std::pow(kAdamBeta2, number)) /
                             (1 - std::pow(kAdamBeta1, number)));
}

bool RowStep::Update(RowHead& row, const float* gradient) const {
  float* values = row.values();
  float* state = values + width_;
  if (optimizer_ == RowOptimizer::kAdam) {
    UpdateByAdam(values, state, state + width_, gradient, width_, rate_);
  } else if (optimizer_ == RowOptimizer::kAdagrad) {
    UpdateByAdagrad(values, state, gradient, width_, rate_);
  } else {
    const float rate =
        optimizer_ == RowOptimizer::kSgd ? rate_ : rate_ / AddMeanSquare(*state, gradient, width_);
    for (size_t i = 0; i < width_; ++i) values[i] -= rate * gradient[i];
  }
  uint32_t finite = 0;
  for (size_t i = 0; i < width_; ++i) finite += std::abs(values[i]) < HUGE_VALF ? 1 : 0;
  return finite == width_;
}

}  // namespace weir
