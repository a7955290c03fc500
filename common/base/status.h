// A failure with an outside cause, such as bad input, a full disk or a lost peer, is returned as an
// absl::Status. A bug in Weir aborts the process through Require. A status's code decides the
// process's exit status: InvalidArgument gives 2, Cancelled gives 75, and other failures give 1.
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

// Makes a "bad input" failure: the command line, the job or the data is wrong.
template <typename... Args>
Status Invalid(fmt::format_string<Args...> format, Args&&... args) {
  return absl::InvalidArgumentError(fmt::format(format, std::forward<Args>(args)...));
}

// Makes a failure that is not caused by bad input.
template <typename... Args>
Status Failed(fmt::format_string<Args...> format, Args&&... args) {
  return absl::AbortedError(fmt::format(format, std::forward<Args>(args)...));
}

inline std::string Reason(const Status& status) { return std::string(status.message()); }

// Returns the same failure and cause, with the reason "context: reason". OK stays OK.
Status Within(const std::string& context, const Status& status);

// Aborts the process unless the invariant holds. `promise` completes the sentence "expected that".
inline void Require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "weir: internal error: expected that %s\n", promise);
  std::abort();
}

}  // namespace weir

// If `expression`, a Status, is a failure, returns it from the enclosing function.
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
