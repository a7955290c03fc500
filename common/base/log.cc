#include "common/base/log.h"

#include <absl/time/time.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "common/base/files.h"
#include "common/base/text.h"

namespace weir {
namespace {

using Json = nlohmann::ordered_json;

// StartLog names the logger after its format, so the format needs no global variable.
bool LogsJson() { return spdlog::default_logger_raw()->name() == NameOf(LogFormat::kJson); }

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  return kLevels[static_cast<size_t>(level)];
}

std::string Entry(LogLevel level, std::string_view text, std::string_view process = "") {
  const absl::Time now = absl::FromChrono(std::chrono::system_clock::now());
  Json entry = {{"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", now, absl::UTCTimeZone())},
                {"level", NameOf(level)},
                {"message", text}};
  if (!process.empty()) entry["process"] = process;
  return entry.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace

void StartLog(LogLevel least, LogFormat format) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt(std::string(NameOf(format))));
  spdlog::set_pattern(format == LogFormat::kJson ? "%v" : "%Y-%m-%d %H:%M:%S.%e %l: %v");
  spdlog::set_level(ToSpdlog(least));
}

void LogLine(LogLevel level, std::string_view text) {
  if (spdlog::should_log(ToSpdlog(level)))
    spdlog::log(ToSpdlog(level), LogsJson() ? Entry(level, text) : OneLine(text));
}

void LogRelayed(std::string_view process, std::string_view line) {
  std::string relayed = fmt::format("{}: {}", process, line);
  if (LogsJson()) {
    // A child's text line is "TIME LEVEL: MESSAGE". Its level becomes the level of the JSON entry.
    constexpr size_t kTimeWidth = 24;
    LogLevel level = LogLevel::kInfo;
    for (const std::string_view name : Names(LogLevel{})) {
      if (line.size() < kTimeWidth ||
          !line.substr(kTimeWidth).starts_with(std::string(name) + ": "))
        continue;
      level = FromName<LogLevel>(name).value_or(level);
      line.remove_prefix(kTimeWidth + name.size() + 2);
      break;
    }
    relayed = Entry(level, line, process);
  }
  WriteAll(STDERR_FILENO, relayed + "\n");
}

void LogExitReason(std::string_view text, LogLevel level) {
  WriteAll(STDERR_FILENO,
           (LogsJson() ? Entry(level, text) : std::string(kErrorPrefix) + OneLine(text)) + "\n");
}

}  // namespace weir
