#include "common/telemetry/report/history_thinning.h"

#include <cmath>
#include <fstream>
#include <map>
#include <set>

#include "common/base/json.h"

namespace weir {
namespace {

struct EventLines {
  size_t count = 0;
  size_t last = 0;
  std::set<int64_t> intervals;  // of the training time, from which a line has been kept
};

// Calls `visit(place, line, event, seconds)` for each line that can be read.
template <typename Visit>
void ForEachHistoryLine(const std::string& path, Visit visit) {
  std::ifstream file(path);
  std::string line;
  for (size_t place = 0; std::getline(file, line); ++place) {
    Json json = Json::parse(
        line, [](int depth, auto /*event*/, Json& /*value*/) { return depth < 2; },
        /*allow_exceptions=*/false);
    if (!json.is_object() || !json["event"].is_string() || !json["train_seconds"].is_number())
      continue;
    visit(place, line, json["event"].get<std::string>(),
          std::max(json["train_seconds"].get<double>(), 0.0));
  }
}

}  // namespace

std::string ThinnedHistory(const std::string& path) {
  std::map<std::string, EventLines> events;
  double longest = 1;
  ForEachHistoryLine(path, [&](size_t place, const std::string& /*line*/, const std::string& event,
                               double seconds) {
    ++events[event].count;
    events[event].last = place;
    longest = std::max(longest, seconds);
  });
  std::string kept;
  ForEachHistoryLine(
      path, [&](size_t place, const std::string& line, const std::string& event, double seconds) {
        EventLines& lines = events[event];
        const size_t most = event == "progress" ? 500 : 2000;
        const int64_t interval = std::llround(seconds / longest * static_cast<double>(most - 2));
        if (lines.intervals.insert(interval).second || lines.count <= most || place == lines.last)
          kept += line + "\n";
      });
  return kept;
}

}  // namespace weir
