#include <filesystem>
#include <fstream>

#include "common/base/json.h"
#include "common/base/process.h"
#include "common/telemetry/report/output_folder.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

TEST_CASE("a long history stays small, covers the whole run, and keeps its rare events",
          "[history]") {
  constexpr int kSeconds = 20'000;
  const std::string path =
      std::filesystem::temp_directory_path() / fmt::format("weir-history-{}", UniqueId());
  OutputFolder folder = Must(OutputFolder::Claim(path));
  Must(folder.Begin(/*continues=*/false));
  uintmax_t largest = 0;
  for (int second = 0; second < kSeconds; ++second) {
    const JobStatus status{.steps = second, .train_seconds = static_cast<double>(second)};
    Must(folder.AppendHistory(HistoryLine(second % 1000 == 7 ? "join" : "progress", status)));
    largest = std::max(largest, std::filesystem::file_size(OutputFolder::HistoryPath(path)));
  }
  CHECK(largest < 600'000);

  std::ifstream file(OutputFolder::HistoryPath(path));
  int joins = 0;
  double last = 0;
  double longest_gap = 0;
  for (std::string line; std::getline(file, line);) {
    const Json json = Json::parse(line);
    joins += json["event"] == "join" ? 1 : 0;
    const double seconds = json["train_seconds"];
    longest_gap = std::max(longest_gap, seconds - std::exchange(last, seconds));
  }
  CHECK(joins == kSeconds / 1000);
  CHECK(last == kSeconds - 1);
  CHECK(longest_gap < kSeconds / 100.0);
  std::filesystem::remove_all(path);
}

}  // namespace
}  // namespace weir
