#include "planner/loss_model.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <sstream>

#include "common/base/cause.h"
#include "common/base/json.h"
#include "common/telemetry/report/output_folder.h"

namespace weir {
namespace {

using Point = LossCurve::Point;

constexpr size_t kLeastPoints = 5;
constexpr size_t kMostPoints = 400;
// This share of each run, at its start, is not fitted, because the early loss follows no power law.
constexpr double kSkippedShare = 0.4;
constexpr double kUsualStalenessCost = 0.05;

// The errors of neighbouring points are correlated, so any number of points counts as at most this
// many independent ones.
constexpr double kMostDegreesOfFreedom = 6;
// A curve whose penalty is this far above the best is two standard deviations from it.
constexpr double kPlausiblePenalty = 4;

struct History {
  std::string path;
  std::vector<Json> lines;
  JobStatus summary;

  LossCurve Curve(const std::string& kind) const {
    LossCurve curve;
    if (!summary.mode.empty() && summary.mode != "sync")
      curve.stale_workers = static_cast<double>(std::max<size_t>(summary.workers.size(), 1));
    curve.training = kind == "train";
    // The training loss is an average over about this many earlier steps.
    const double lag = !curve.training ? 0
                       : summary.total_steps > 0
                           ? std::min(static_cast<double>(summary.total_steps) / 10, 50.0)
                           : 50;
    for (const Json& line : lines) {
      const Json loss = line.value(kind + "_loss", Json());
      const double steps = line["steps"].get<double>() - lag;
      if (!loss.is_number() || steps < 1 ||
          (!curve.training && line.value("event", Json()) != "evaluation"))
        continue;
      while (!curve.points.empty() && curve.points.back().steps >= steps)
        curve.points.pop_back();  // the job resumed from an earlier checkpoint
      curve.points.push_back({steps, loss});
    }
    curve.lag = lag;
    return curve;
  }
};

StatusOr<History> ReadHistory(const std::filesystem::path& given) {
  std::error_code unused;
  const bool file = std::filesystem::is_regular_file(given, unused);
  History history{file ? given.string() : OutputFolder::HistoryPath(given)};
  const StatusOr<std::string> text = ReadFile(history.path, size_t{1} << 29);
  if (!text.ok())
    return Invalid("--target-loss needs the history of a short run: {}", Reason(text.status()));
  std::istringstream lines(*text);
  for (std::string line; std::getline(lines, line);) {
    Json json = Json::parse(
        line, [](int depth, auto /*event*/, Json& /*value*/) { return depth < 2; },
        /*allow_exceptions=*/false);
    if (json.is_object() && json["steps"].is_number() && json["samples"].is_number() &&
        json["steps"] > 0)
      history.lines.push_back(std::move(json));
  }
  if (history.lines.empty()) return Invalid("{}: it has no steps", history.path);
  history.summary =
      OutputFolder::ReadSummary(file ? (given.parent_path() / ".").string() : given.string())
          .value_or(JobStatus());
  return history;
}

// Returns the later part of each curve, with its steps converted to the equivalent in sync mode.
std::vector<Point> PointsToFit(const std::vector<LossCurve>& curves, double staleness_cost) {
  std::vector<Point> points;
  for (const LossCurve& curve : curves) {
    const double slowdown = 1 + staleness_cost * (std::sqrt(curve.stale_workers) - 1);
    const size_t stride = curve.points.size() / kMostPoints + 1;
    for (size_t i = 0; i < curve.points.size(); i += stride) {
      const Point& point = curve.points[curve.points.size() - 1 - i];
      if (i >= 4 && point.steps < kSkippedShare * curve.points.back().steps) break;
      points.push_back({point.steps / slowdown, point.loss});
    }
  }
  return points;
}

struct Line {
  double slope;
  double offset;
  double squared_errors;
};

// Fits a line by least squares, after applying `transform` to each point.
template <typename Transform>
Line FitLine(std::vector<Point> points, Transform transform) {
  std::ranges::transform(points, points.begin(), transform);
  const auto count = static_cast<double>(points.size());
  Point mean{};
  for (const Point& point : points)
    mean = {mean.steps + point.steps / count, mean.loss + point.loss / count};
  double variance = 0;
  double covariance = 0;
  for (const Point& point : points) {
    variance += std::pow(point.steps - mean.steps, 2);
    covariance += (point.steps - mean.steps) * (point.loss - mean.loss);
  }
  Line line{covariance / variance, mean.loss - covariance / variance * mean.steps, 0};
  for (const Point& point : points)
    line.squared_errors += std::pow(line.slope * point.steps + line.offset - point.loss, 2);
  return line;
}

struct Prior {
  double power;
  double deviation;
};

// A short run shows how steeply its loss falls, but says little about how the curve will bend, so
// the fit needs a prior. On a log-log plot, the prior has a training loss fall slightly more
// steeply later on, and a held-out loss level off at 0.6 of its current value.
Prior PriorOfPower(const std::vector<Point>& points, bool training) {
  const auto logarithms = [](const Point& point) {
    return Point{std::log(point.steps), std::log(std::max(point.loss, 1e-30))};
  };
  const double steepness = std::max(-FitLine(points, logarithms).slope, 0.05);
  return training ? Prior{steepness - 0.2, 0.07} : Prior{2.5 * steepness, 0.3 * steepness};
}

}  // namespace

StatusOr<LossCurves> ReadLossCurves(const std::vector<std::string>& paths,
                                    const std::string& kind) {
  std::vector<History> histories;
  LossCurves found;
  for (const std::string& path : paths) {
    WEIR_ASSIGN(histories.emplace_back(), ReadHistory(path));
    const Json& last = histories.back().lines.back();
    found.parameters.push_back(histories.back().summary.parameters);
    const double batch = last["samples"].get<double>() / last["steps"].get<double>();
    if (found.samples_per_step == 0) found.samples_per_step = batch;
    if (!(batch > 0) || std::abs(batch / found.samples_per_step - 1) > 0.1)
      return Invalid(
          "{}: its steps have {:.0f} samples, and the first run's {:.0f}; the runs need one whole "
          "batch",
          path, batch, found.samples_per_step);
  }
  for (const char* each : {"validation", "test", "train"}) {
    if (!kind.empty() && kind != each) continue;
    found.kind = each;
    found.curves.clear();
    for (const History& history : histories) found.curves.push_back(history.Curve(each));
    if (std::ranges::all_of(found.curves, [](const LossCurve& curve) {
          return curve.points.size() >= kLeastPoints;
        }))
      return found;
  }
  return Invalid(
      "--target-loss: each run needs {} points of its {}loss; train longer, or lower "
      "training.eval_every",
      kLeastPoints, kind.empty() ? "" : kind + " ");
}

StatusOr<LossModel> FitLossModel(const std::vector<LossCurve>& curves) {
  LossModel model{.lag = curves[0].lag};
  for (const LossCurve& curve : curves) {
    model.staleness_measured =
        model.staleness_measured || curve.stale_workers != curves[0].stale_workers;
    model.last_step = std::max(model.last_step, curve.points.back().steps + curve.lag);
  }
  LossModel best;
  double least = HUGE_VAL;
  std::vector<std::pair<double, std::array<double, 3>>> tried;  // each with its penalty
  for (int stale = 0; stale <= (model.staleness_measured ? 100 : 0); ++stale) {
    model.staleness_cost = model.staleness_measured ? 0.02 * stale : kUsualStalenessCost;
    const std::vector<Point> points = PointsToFit(curves, model.staleness_cost);
    const Prior prior = PriorOfPower(points, curves[0].training);
    model.points = points.size();
    for (int hundredths = 1; hundredths <= 300; ++hundredths) {
      model.power = 0.01 * hundredths;
      const Line line = FitLine(points, [&](const Point& point) {
        return Point{std::pow(point.steps, -model.power), point.loss};
      });
      model.scale = line.slope, model.floor = line.offset;
      const double degrees_of_freedom =
          std::min(static_cast<double>(model.points) - 2, kMostDegreesOfFreedom);
      const double penalty = degrees_of_freedom * std::log(line.squared_errors + 1e-300) +
                             std::pow((model.power - prior.power) / prior.deviation, 2);
      model.noise = std::sqrt(line.squared_errors / static_cast<double>(model.points - 2));
      if (model.scale > 0) tried.push_back({penalty, {model.scale, model.power, model.floor}});
      if (model.scale > 0 && penalty < least) least = penalty, best = model;
    }
  }
  if (least == HUGE_VAL)
    return WithCause(
        Cause::kOutOfReach,
        Invalid("--target-loss: the loss does not fall in the later part of those runs"));
  for (const auto& [penalty, curve] : tried) {
    if (penalty <= least + kPlausiblePenalty) best.plausible.push_back(curve);
  }
  const std::vector<Point> fitted = PointsToFit(curves, best.staleness_cost);
  best.first_step = best.lag + std::ranges::min(fitted, {}, &Point::steps).steps;
  best.early = curves[0].points;
  return best;
}

StatusOr<double> LossModel::StepsTo(double loss) const {
  constexpr double kMostSteps = 1e9;
  const double steps = loss > floor ? lag + std::pow((loss - floor) / scale, -1 / power) : HUGE_VAL;
  if (steps < first_step) {
    const auto reached =
        std::ranges::find_if(early, [&](const Point& point) { return point.loss <= loss; });
    return reached != early.end() ? std::min(lag + reached->steps, first_step) : first_step;
  }
  if (steps <= kMostSteps) return std::max(steps, 1.0);
  return WithCause(
      Cause::kOutOfReach,
      Failed(
          "no plan meets the goal: by those runs the loss is {}, so the nearest to {:g} that {:g} "
          "steps reach is {:.4g}",
          ToString(), loss, kMostSteps, floor + scale * std::pow(kMostSteps, -power)));
}

std::pair<double, double> LossModel::RangeTo(double loss) const {
  std::pair<double, double> range(HUGE_VAL, 0);
  LossModel other{.lag = lag, .first_step = first_step, .early = early};
  for (const auto& [own_scale, own_power, own_floor] : plausible) {
    other.scale = own_scale, other.power = own_power, other.floor = own_floor;
    range.first = std::min(range.first, other.StepsTo(loss + noise).value_or(HUGE_VAL));
    range.second = std::max(range.second, other.StepsTo(loss - noise).value_or(HUGE_VAL));
  }
  return range;
}

std::string LossModel::ToString() const {
  return fmt::format("{:.3g} x steps^-{:.2g} {} {:.3g}", scale, power, floor < 0 ? '-' : '+',
                     std::abs(floor));
}

}  // namespace weir
