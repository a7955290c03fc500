#include "planner/profile.h"

#include <algorithm>

#include "planner/json_file.h"

namespace weir {
namespace {

constexpr const char* kFormat = "weir-profile";
// A sparse message holds at most half of the weights, which corresponds to about this ratio. At a
// ratio of 2 or less, messages are dense.
constexpr double kLeastSparseRatio = 21.3;

bool IsPlainRatio(const CompressionSpec& compression) {
  return compression.type == CompressionType::kThreshold && compression.threshold == 0;
}

// Returns the measurements without a fixed threshold, from the highest ratio to the lowest.
std::vector<ExchangeCost> RatioPoints(const Profile& profile) {
  std::vector<ExchangeCost> points = profile.exchanges;
  std::erase_if(points, [](const ExchangeCost& point) { return !IsPlainRatio(point.compression); });
  std::ranges::sort(points, {}, [](const ExchangeCost& point) { return -point.compression.ratio; });
  return points;
}

// `density` is 1 / ratio, and there must be at least two points. If noise made a cost fall between
// two points as the density rose, the cost is taken to be constant there.
ExchangeCost Interpolate(const std::vector<ExchangeCost>& points, double density) {
  const auto density_of = [&](size_t i) { return 1 / points[i].compression.ratio; };
  size_t high = 1;
  while (high + 1 < points.size() && density_of(high) < density) ++high;
  const size_t low = density < density_of(0) ? 0 : high - 1;
  if (density < density_of(0)) high = points.size() - 1;
  const double share = (density - density_of(low)) / (density_of(high) - density_of(low));
  ExchangeCost cost;
  for (const auto& [name, member] : kExchangeCosts) {
    const double rise = std::max(points[high].*member - points[low].*member, 0.0);
    cost.*member = std::max(points[low].*member + share * rise, 0.0);
  }
  return cost;
}

ExchangeCost ReadExchange(const Json& json) {
  const std::optional<CompressionType> type = FromName<CompressionType>(json.value("type", ""));
  if (!type) throw std::range_error("an exchange's type has to be threshold, bf16 or none");
  ExchangeCost cost{{.type = *type}};
  if (type == CompressionType::kThreshold) cost.compression.ratio = AmountAt(json, "ratio", 1);
  if (json.contains("threshold")) cost.compression.threshold = AmountAt(json, "threshold");
  for (const auto& [name, member] : kExchangeCosts) cost.*member = AmountAt(json, name);
  return cost;
}

}  // namespace

std::string CompressionName(const CompressionSpec& compression) {
  if (compression.type != CompressionType::kThreshold) return std::string(NameOf(compression.type));
  const std::string ratio = fmt::format("ratio {:g}", compression.ratio);
  return compression.threshold > 0 ? fmt::format("threshold {:g}, {}", compression.threshold, ratio)
                                   : ratio;
}

std::vector<std::string> CompressionKeys(const CompressionSpec& compression) {
  const bool thresholds = compression.type == CompressionType::kThreshold;
  const auto key = [](const char* name, bool given, double value) {
    return given ? fmt::format("compression.{}={}", name, value)
                 : fmt::format("compression.{}=null", name);
  };
  return {fmt::format("compression.type={}", NameOf(compression.type)),
          key("ratio", thresholds, compression.ratio),
          key("threshold", thresholds && compression.threshold > 0, compression.threshold),
          key("max_ratio", false, 0)};
}

StatusOr<ExchangeCost> Profile::CostOf(const CompressionSpec& compression) const {
  for (const ExchangeCost& measured : exchanges) {
    if (CompressionName(measured.compression) == CompressionName(compression)) return measured;
  }
  if (!IsPlainRatio(compression) || compression.ratio <= 2)
    return Invalid("the profile has no figures for {}; run `weir profile` again",
                   CompressionName(compression));
  ExchangeCost cost =
      Interpolate(RatioPoints(*this), 1 / std::max(compression.ratio, kLeastSparseRatio));
  cost.compression = compression;
  return cost;
}

bool Profile::Covers(const CompressionSpec& compression) const {
  const std::vector<ExchangeCost> points = RatioPoints(*this);
  return !IsPlainRatio(compression) || (compression.ratio <= points.front().compression.ratio &&
                                        compression.ratio >= points.back().compression.ratio);
}

ExchangeCost Profile::Floor() const { return Interpolate(RatioPoints(*this), 0); }

std::string ModelKey(const Job& job) {
  if (job.scripted) return "a script";
  const TrainingSpec& training = job.training;
  return fmt::format("{} {} {}{} {}", ToJson(job.model.layers), NameOf(job.model.loss),
                     NameOf(training.optimizer.type),
                     training.optimizer.keeps_momentum() ? " with momentum" : "",
                     NameOf(training.precision));
}

std::string ToJson(const Profile& profile) {
  Json json = {{"format", kFormat},
               {"format_version", 1},
               {"model", profile.model},
               {"host", profile.host},
               {"device", profile.device},
               {"threads", profile.threads},
               {"parameters", profile.parameters},
               {"batch_size", profile.batch_size},
               {"total_samples", profile.total_samples},
               {"fixed_compute_seconds", profile.compute_seconds.fixed},
               {"compute_seconds_per_sample", profile.compute_seconds.per_sample},
               {"worker_peak_bytes", profile.worker_peak_bytes}};
  for (const ExchangeCost& cost : profile.exchanges) {
    const CompressionSpec& compression = cost.compression;
    Json& entry = json["exchanges"].emplace_back();
    entry["type"] = NameOf(compression.type);
    if (compression.type == CompressionType::kThreshold) entry["ratio"] = compression.ratio;
    if (compression.threshold > 0) entry["threshold"] = compression.threshold;
    for (const auto& [name, member] : kExchangeCosts) entry[name] = cost.*member;
  }
  return Dump(json);
}

StatusOr<Profile> ReadProfile(const std::string& path) {
  return ReadJsonFile<Profile>(path, kFormat, [](const Json& json) {
    Profile profile{
        json.at("model"),
        json.at("host"),
        json.at("device"),
        CountAt(json, "threads", 1),
        CountAt(json, "parameters", 1),
        CountAt(json, "batch_size", 0),
        CountAt(json, "total_samples", 0),
        {AmountAt(json, "fixed_compute_seconds"), AmountAt(json, "compute_seconds_per_sample")},
        AmountAt(json, "worker_peak_bytes")};
    for (const Json& entry : json.at("exchanges")) profile.exchanges.push_back(ReadExchange(entry));
    const std::vector<ExchangeCost> points = RatioPoints(profile);
    const auto ratio = [](const ExchangeCost& point) { return point.compression.ratio; };
    if (points.size() < 2 || std::ranges::adjacent_find(points, {}, ratio) != points.end())
      throw std::range_error("it needs exchanges at two ratios or more, each once");
    return profile;
  });
}

}  // namespace weir
