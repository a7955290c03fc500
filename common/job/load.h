// Reads job files. Every failure is one line that names the file, line and key.
#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/job.h"

namespace weir {

inline constexpr size_t kMaxJobBytes = 1'000'000;

// `overrides` are the command line's "key.path=VALUE". No data file is opened.
StatusOr<Job> LoadJob(const std::string& path, const std::vector<std::string>& overrides);
StatusOr<Job> ParseJob(const std::string& text, const std::string& path,
                       const std::vector<std::string>& overrides);

// Reads a `model` section on its own; `origin` names it in messages.
StatusOr<ModelSpec> ParseModel(const std::string& text, const std::string& origin);

// For a daemon, which needs addresses where `weir run` can do with a count. The text is that of
// `snapshot`, unless that is empty.
StatusOr<Job> LoadDaemonJob(const std::string& path, const std::string& snapshot,
                            const std::vector<std::string>& overrides);

inline constexpr const char* kScriptBringsItsOwn =
    "a script brings its own model, data and training, so leave those keys out";

}  // namespace weir
