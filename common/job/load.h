// Reads job files. Every failure is one line that names the file, line and key.
#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/job.h"

namespace weir {

inline constexpr size_t kMaxJobBytes = 1'000'000;

// LoadJob reads the job file at `path`. ParseJob takes the file's text instead, and uses `path` for
// messages, the default name and relative paths. `overrides` are the "key.path=VALUE" arguments of
// --set. Neither function opens a data file.
StatusOr<Job> LoadJob(const std::string& path, const std::vector<std::string>& overrides);
StatusOr<Job> ParseJob(const std::string& text, const std::string& path,
                       const std::vector<std::string>& overrides);

// Reads a `model` section on its own; `origin` names it in messages.
StatusOr<ModelSpec> ParseModel(const std::string& text, const std::string& origin);

// Loads a job for a daemon. It fails if `cluster.servers` is only a count, because a daemon needs
// addresses, unless the job has no servers. If `snapshot` is not empty, the text is read from that
// file and parsed as if it were at `path`.
StatusOr<Job> LoadDaemonJob(const std::string& path, const std::string& snapshot,
                            const std::vector<std::string>& overrides);

// The error message for a job that describes a built-in model but is used with a script.
inline constexpr const char* kScriptBringsItsOwn =
    "a script brings its own model, data and training, so leave those keys out";

}  // namespace weir
