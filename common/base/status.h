// Failures that the world can cause travel as absl::Status; our own bugs abort through Require.
// The code decides the exit status: InvalidArgument is 2, Cancelled is 75, the rest are 1.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

namespace weir {

using absl::OkStatus;
using absl::Status;
using absl::StatusOr;

// The command line, the job or the data is wrong.
template <typename... Args>
Status Invalid(fmt::format_string<Args...> format, Args&&... args) {
  return absl::InvalidArgumentError(fmt::format(format, std::forward<Args>(args)...));
}

// Anything else went wrong.
template <typename... Args>
Status Failed(fmt::format_string<Args...> format, Args&&... args) {
  return absl::AbortedError(fmt::format(format, std::forward<Args>(args)...));
}

inline std::string Reason(const Status& status) { return std::string(status.message()); }

// Returns the same failure and cause, with the reason "context: reason". OK stays OK.
Status Within(const std::string& context, const Status& status);

inline void Require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "weir: internal error: expected that %s\n", promise);
  std::abort();
}

}  // namespace weir

#define WEIR_TRY(expression)                                                              \
  do {                                                                                    \
    if (::absl::Status weir_status = (expression); !weir_status.ok()) return weir_status; \
  } while (false)

#define WEIR_JOIN_INNER(a, b) a##b
#define WEIR_JOIN(a, b) WEIR_JOIN_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` is a declaration.
#define WEIR_ASSIGN_VIA(result, target, expression) \
  auto result = (expression);                       \
  if (!result.ok()) return result.status();         \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

// Assigns a StatusOr's value to `target`, or returns its failure.
#define WEIR_ASSIGN(target, expression) \
  WEIR_ASSIGN_VIA(WEIR_JOIN(weir_result_, __LINE__), target, expression)
