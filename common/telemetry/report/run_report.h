// Builds report.html, a self-contained page that shows one run or compares several.
#pragma once

#include <vector>

#include "common/base/json.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

struct RunRecord {
  std::string label;
  JobStatus status;
  std::vector<Json> history;  // the lines of history.jsonl, or a sample of them if there are many
};

// Combines `status` with the history in `folder`, if there is one. A long history is sampled, so
// the memory and the parsing time are bounded.
RunRecord ReadRun(const std::string& folder, JobStatus status);

// Returns one sentence that says what limited the run's speed.
std::string Verdict(const RunRecord& run);

// Returns the HTML page. A `live` page reloads itself every ten seconds.
std::string ReportPage(const std::vector<RunRecord>& runs, bool live = false);

}  // namespace weir
