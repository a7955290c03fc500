// The process's log, on standard error. Each call makes exactly one line, from any thread.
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

// In text, a process's last line begins with this when it fails.
inline constexpr std::string_view kErrorPrefix = "weir: ";

// Call once, before any thread starts.
void StartLog(LogLevel least, LogFormat format = LogFormat::kText);
void LogLine(LogLevel level, std::string_view text);
// A line of text that a child has written.
void LogRelayed(std::string_view process, std::string_view line);
void LogLastWords(std::string_view text, LogLevel level = LogLevel::kError);

template <typename... Args>
void LogInfo(fmt::format_string<Args...> format, Args&&... args) {
  LogLine(LogLevel::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void LogWarning(fmt::format_string<Args...> format, Args&&... args) {
  LogLine(LogLevel::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace weir
