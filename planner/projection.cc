#include "planner/projection.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>

#include "common/telemetry/report/output_folder.h"
#include "planner/records.h"

namespace weir {
namespace {

// Returns the 0.95 quantile of Student's t. Beyond the table, the formula is within 0.3% of it.
double Quantile(size_t degrees_of_freedom) {
  constexpr std::array kTable = {6.314, 2.920, 2.353, 2.132, 2.015,
                                 1.943, 1.895, 1.860, 1.833, 1.812};
  return degrees_of_freedom <= kTable.size()
             ? kTable[degrees_of_freedom - 1]
             : 1.645 + 1.65 / static_cast<double>(degrees_of_freedom);
}

// A least-squares fit of log y against log samples.
struct FittedLine {
  double count = 0;
  double mean_x = 0;
  double mean_y = 0;
  double spread_x = 0;  // the sum of squares about the mean
  double slope = 0;
  std::optional<double> margin;  // Student's t times the residuals' standard deviation

  FittedLine(const std::vector<SizedRun>& runs, double SizedRun::*y)
      : count(static_cast<double>(runs.size())) {
    for (const SizedRun& run : runs)
      mean_x += std::log(run.samples) / count, mean_y += std::log(run.*y) / count;
    for (const SizedRun& run : runs) {
      spread_x += std::pow(std::log(run.samples) - mean_x, 2);
      slope += (std::log(run.samples) - mean_x) * (std::log(run.*y) - mean_y);
    }
    slope /= spread_x;
    if (runs.size() < 3) return;
    double squares = 0;
    for (const SizedRun& run : runs)
      squares += std::pow(std::log(run.*y) - At(std::log(run.samples)), 2);
    margin = Quantile(runs.size() - 2) * std::sqrt(squares / (count - 2));
  }

  double At(double x) const { return mean_y + slope * (x - mean_x); }
  double MarginAt(double x) const {
    return margin.value_or(0) * std::sqrt(1 / count + std::pow(x - mean_x, 2) / spread_x);
  }
  Estimate Slope() const {
    if (!margin) return {slope};
    return {slope, std::pair(slope - *margin / std::sqrt(spread_x),
                             slope + *margin / std::sqrt(spread_x))};
  }
};

// Computes Fieller's interval, which holds every x at which the line's confidence band contains y.
Estimate SamplesFor(const FittedLine& line, double y) {
  const double offset = (y - line.mean_y) / line.slope;
  Estimate samples{std::exp(line.mean_x + offset)};
  if (!line.margin) return samples;
  const double width = std::pow(*line.margin / line.slope, 2);
  const double slope_uncertainty = width / line.spread_x;
  if (slope_uncertainty >= 1)
    return {samples.value, std::pair(0.0, HUGE_VAL)};  // the slope may be 0
  const double half_width =
      std::sqrt(slope_uncertainty * offset * offset + (1 - slope_uncertainty) * width / line.count);
  samples.interval = {std::exp(line.mean_x + (offset - half_width) / (1 - slope_uncertainty)),
                      std::exp(line.mean_x + (offset + half_width) / (1 - slope_uncertainty))};
  return samples;
}

Estimate ParametersFor(const FittedLine& line, const Estimate& samples) {
  Estimate parameters{std::exp(line.At(std::log(samples.value)))};
  if (!samples.interval) return parameters;
  if (std::isinf(samples.interval->second)) return {parameters.value, samples.interval};
  const double low = std::log(samples.interval->first);
  const double high = std::log(samples.interval->second);
  parameters.interval = {
      std::exp(std::min(line.At(low) - line.MarginAt(low), line.At(high) - line.MarginAt(high))),
      std::exp(std::max(line.At(low) + line.MarginAt(low), line.At(high) + line.MarginAt(high)))};
  return parameters;
}

// A run's error is 1 - accuracy if it has an accuracy, and otherwise its loss.
StatusOr<SizedRun> ReadOutput(const std::string& folder) {
  WEIR_ASSIGN(const JobStatus summary, OutputFolder::ReadSummary(folder));
  const bool tested = summary.test_loss.has_value();
  const std::optional<double> accuracy =
      tested ? summary.test_accuracy : summary.validation_accuracy;
  const std::optional<double> error = accuracy ? 1 - *accuracy
                                      : tested ? summary.test_loss
                                               : summary.validation_loss;
  if (!error || *error <= 0 || summary.epoch <= 0 || summary.samples <= 0 ||
      summary.parameters <= 0)
    return Invalid("{}: its summary has no test or validation error above 0", folder);
  const auto trained = static_cast<double>(summary.samples);
  return SizedRun{std::round(trained / std::max(summary.epoch, 1.0)), *error,
                  static_cast<double>(summary.parameters)};
}

}  // namespace

StatusOr<std::vector<SizedRun>> ReadSizedRuns(const std::vector<std::string>& paths) {
  std::vector<SizedRun> runs;
  for (const std::string& path : paths) {
    if (std::error_code unused; std::filesystem::is_directory(path, unused)) {
      WEIR_ASSIGN(runs.emplace_back(), ReadOutput(path));
      continue;
    }
    WEIR_ASSIGN(Records table, Records::Read(path, {"samples", "error", "parameters"}));
    for (size_t row = 0; row < table.size(); ++row) {
      runs.push_back({table.RequiredNumber(row, "samples", 1),
                      table.RequiredNumber(row, "error", 1e-12),
                      table.RequiredNumber(row, "parameters", 1)});
    }
    WEIR_TRY(table.status());
  }
  return runs;
}

StatusOr<Projection> Project(const std::vector<SizedRun>& runs, double target_error) {
  if (runs.empty() || std::ranges::min(runs, {}, &SizedRun::samples).samples ==
                          std::ranges::max(runs, {}, &SizedRun::samples).samples)
    return Invalid("a projection needs runs on at least two amounts of data");
  if (const double worst = std::ranges::max(runs, {}, &SizedRun::error).error; target_error > worst)
    return Invalid("--target-error: {:g} is above every run's error, at most {:.3g}; 10% is 0.1",
                   target_error, worst);
  const FittedLine error(runs, &SizedRun::error);
  const FittedLine size(runs, &SizedRun::parameters);
  if (error.slope > -1e-6)
    return Invalid("the error does not fall with more data in these runs (b = {:.3g})",
                   error.slope);
  const Estimate samples = SamplesFor(error, std::log(target_error));
  const Estimate parameters = ParametersFor(size, samples);
  if (!(samples.value < 1e100 && parameters.value < 1e100))
    return Invalid("the error falls too slowly (b = {:.3g}) for any amount of data to reach {:g}",
                   error.slope, target_error);
  return Projection{std::exp(error.At(0)),
                    error.Slope(),
                    std::exp(size.At(0)),
                    size.Slope(),
                    samples,
                    parameters,
                    std::ranges::max(runs, {}, &SizedRun::samples)};
}

}  // namespace weir
