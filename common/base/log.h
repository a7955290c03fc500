// The process's log, on standard error. Any thread may log, and each call writes at most one line.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string_view>
#include <utility>

#include "common/base/names.h"

namespace weir {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
constexpr auto Names(LogLevel) { return NameList("debug", "info", "warning", "error"); }

enum class LogFormat : uint8_t { kText, kJson };
constexpr auto Names(LogFormat) { return NameList("text", "json"); }

// In the text format, the last line of a process that fails begins with this prefix. A parent
// process uses it to find the reason.
inline constexpr std::string_view kErrorPrefix = "weir: ";

// Sets the format and the lowest level that is logged. Call it once, before any thread starts.
void StartLog(LogLevel least, LogFormat format = LogFormat::kText);
void LogLine(LogLevel level, std::string_view text);
// Logs a line that a child process wrote, labelled with the name of that `process`.
void LogRelayed(std::string_view process, std::string_view line);
// Logs why this process is exiting, whatever the log level is. In the text format the line begins
// with kErrorPrefix.
void LogExitReason(std::string_view text, LogLevel level = LogLevel::kError);

template <typename... Args>
void LogInfo(fmt::format_string<Args...> format, Args&&... args) {
  LogLine(LogLevel::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void LogWarning(fmt::format_string<Args...> format, Args&&... args) {
  LogLine(LogLevel::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace weir
