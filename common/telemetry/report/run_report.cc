#include "common/telemetry/report/run_report.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "common/base/text.h"
#include "common/telemetry/report/bottleneck.h"
#include "common/telemetry/report/output_folder.h"

namespace weir {

// Returns page.html, page.css or page.js. The build embeds these files and defines this function.
std::string_view ReportFile(std::string_view name);

namespace {

constexpr size_t kMostLines = 600;  // the most history lines that are kept for each kind of event

// Keeps an evenly spaced sample of at most kMostLines lines, and also the last line. It begins by
// keeping every line, and doubles the stride each time the sample is full.
struct LineSampler {
  std::vector<std::pair<size_t, std::string>> kept;  // each line with its line number
  std::pair<size_t, std::string> last;
  size_t seen = 0;
  size_t stride = 1;

  void Add(size_t place, const std::string& line) {
    last.first = place, last.second = line;
    if (seen++ % stride != 0) return;
    kept.push_back(last);
    if (kept.size() < kMostLines) return;
    for (size_t i = 1; 2 * i < kept.size(); ++i) kept[i] = std::move(kept[2 * i]);
    kept.resize(kMostLines / 2);
    stride *= 2;
  }
};

std::vector<Json> ReadHistory(const std::string& path) {
  constexpr size_t kMostEvents = 64;
  if (std::error_code unused; !std::filesystem::is_regular_file(path, unused)) return {};
  std::map<std::string, LineSampler> by_event;
  std::ifstream file(path);
  std::string line;
  for (size_t place = 0; std::getline(file, line); ++place) {
    const std::string event = line.substr(0, line.find(','));  // "event" is the first key
    by_event[by_event.size() < kMostEvents || by_event.contains(event) ? event : ""].Add(place,
                                                                                         line);
  }
  std::map<size_t, std::string> lines;
  for (auto& [event, sampler] : by_event) {
    lines.insert(sampler.kept.begin(), sampler.kept.end());
    lines.insert(sampler.last);
  }
  std::vector<Json> history;
  for (const auto& [place, text] : lines) {
    Json json = Json::parse(
        text, [](int depth, auto /*event*/, Json& /*value*/) { return depth < 3; },
        /*allow_exceptions=*/false);
    if (json.is_object() && json["event"].is_string() && json["train_seconds"].is_number())
      history.push_back(std::move(json));
  }
  return history;
}

// Estimates for how long the run was paused. It finds the intervals between history lines that took
// much longer than the median time for their steps, and adds up the excess.
double IdleSeconds(const RunRecord& run) {
  constexpr double kLongPause = 5;
  std::vector<std::pair<double, double>> spans;  // seconds, steps
  const Json* before = nullptr;
  for (const Json& line : run.history) {
    if (!line.value("steps", Json()).is_number() || line["event"] == "evaluation") continue;
    if (before != nullptr && line["steps"] == (*before)["steps"]) continue;
    if (before != nullptr && line["steps"] > (*before)["steps"])
      spans.emplace_back(
          line["train_seconds"].get<double>() - (*before)["train_seconds"].get<double>(),
          line["steps"].get<double>() - (*before)["steps"].get<double>());
    before = &line;
  }
  if (spans.empty()) return 0;
  std::ranges::sort(spans, {}, [](const auto& span) { return span.first / span.second; });
  const double usual = spans[spans.size() / 2].first / spans[spans.size() / 2].second;
  double idle = 0;
  for (const auto& [seconds, steps] : spans) {
    if (seconds > kLongPause + 3 * usual * steps) idle += seconds - usual * steps;
  }
  return idle;
}

std::string AdviceSentence(const JobStatus& status) {
  if (status.advice.empty() || !status.waiting_for.empty()) return "";
  return fmt::format(" To go faster, {}.", status.advice);
}

}  // namespace

RunRecord ReadRun(const std::string& folder, JobStatus status) {
  RunRecord run{status.name, std::move(status), ReadHistory(OutputFolder::HistoryPath(folder))};
  // Add the workers that left. A worker that only lost its connection rejoins with its earlier
  // counts, so only the latest record of each name is used.
  constexpr size_t kMostGone = 32;
  std::vector<WorkerStatus>& workers = run.status.workers;
  const size_t most = workers.size() + kMostGone;
  for (auto line = run.history.rbegin(); line != run.history.rend() && workers.size() < most;
       ++line) {
    std::optional<WorkerStatus> gone =
        (*line)["event"] == "leave" ? GoneWorker(Dump(*line)) : std::nullopt;
    if (!gone || std::ranges::count(workers, gone->name, &WorkerStatus::name) > 0) continue;
    gone->state = "left";
    workers.push_back(*std::move(gone));
  }
  return run;
}

std::string Verdict(const RunRecord& run) {
  const JobStatus& status = run.status;
  if (!status.waiting_for.empty())
    return fmt::format("The job is waiting for {}.", status.waiting_for);
  if (const double idle = IdleSeconds(run); idle > status.train_seconds / 3 && idle > 0)
    return fmt::format("Pauses limited the run: it stood still for {} of {}; see the events below.",
                       HumanSeconds(idle), HumanSeconds(status.train_seconds));
  double total = 0;
  for (const WorkerStatus& worker : status.workers)
    total +=
        worker.data_seconds + worker.compute_seconds + worker.encode_seconds + worker.wait_seconds;
  if (total == 0) return "No worker's times are known, so nothing says what limited the run.";
  const auto share = [&](double WorkerStatus::*phase) {
    double seconds = 0;
    for (const WorkerStatus& worker : status.workers) seconds += worker.*phase;
    return 100 * seconds / total;
  };
  const double waiting = share(&WorkerStatus::wait_seconds);
  const double computing = share(&WorkerStatus::compute_seconds);
  const double encoding = share(&WorkerStatus::encode_seconds);
  const double loading = share(&WorkerStatus::data_seconds);
  const auto part = [](double percent) {
    return fmt::format("{:.0f}% of the workers' time", percent);
  };
  // A summary from Weir 0.1 has no advice of its own.
  const auto hint = [&](const char* text) { return status.advice.empty() ? text : ""; };
  // The record of an unfinished run has no bottleneck and lists only the workers that left, so it
  // cannot show that one worker was slow.
  if (const auto slow = FindSpeedLimit(status.workers).slow_worker;
      slow && !status.bottleneck.empty())
    return fmt::format("One slow machine, worker {}, limited the run: waiting took {}{}.", *slow,
                       part(waiting),
                       status.mode == "async" || status.exchange.starts_with("all")
                           ? ""
                           : hint(", which async would avoid"));
  if (status.limit == "link" || status.limit == "shard")
    return fmt::format("The {}s limited the run, unless workers shared cores: waiting took {}.",
                       status.limit, part(waiting));
  if (waiting > 50)
    return fmt::format(
        "The network or the shards limited the run, unless workers shared cores: waiting took {}.",
        part(waiting));
  const double most = std::max({computing, encoding, loading, waiting});
  if (most == computing)
    return fmt::format("Computing limited the run: it took {}{}.", part(computing),
                       hint(", so faster or more workers would help"));
  if (most == encoding)
    return fmt::format("The optimizer and compression limited the run: they took {}{}.",
                       part(encoding), hint(", so a larger batch would help"));
  if (most == loading)
    return fmt::format("Loading batches limited the run: it took {}.", part(loading));
  return fmt::format(
      "No one thing limited the run: waiting took {}, computing {:.0f}%, and the optimizer and "
      "compression {:.0f}%.",
      part(waiting), computing, encoding);
}

std::string ReportPage(const std::vector<RunRecord>& runs, bool live) {
  Json data = Json::array();
  for (const RunRecord& run : runs) {
    data.push_back({{"label", run.label},
                    {"verdict", Verdict(run) + AdviceSentence(run.status)},
                    {"status", Json::parse(ToJson(run.status))},
                    {"history", run.history}});
  }
  // Every '<' is escaped, so that nothing in the data can end its script element.
  std::string safe;
  for (const char c : Dump(data, /*indent=*/-1)) safe += c == '<' ? "\\u003c" : std::string(1, c);
  return FillTemplate(ReportFile("page.html"),
                      {{"REFRESH", live ? R"(<meta http-equiv="refresh" content="10">)" : ""},
                       {"STYLE", std::string(ReportFile("page.css"))},
                       {"DATA", safe},
                       {"SCRIPT", std::string(ReportFile("page.js"))}});
}

}  // namespace weir
