// report.html: one self-contained page about one run, or several.
#pragma once

#include <vector>

#include "common/base/json.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

struct RunRecord {
  std::string label;
  JobStatus status;
  std::vector<Json> history;  // thinned, if it is long
};

// The history is that in `folder`, if there is one. Its time and memory are bounded by thinning.
RunRecord ReadRun(const std::string& folder, JobStatus status);

// What limited the run, in a sentence.
std::string Verdict(const RunRecord& run);

// A page that is `live` reloads itself.
std::string ReportPage(const std::vector<RunRecord>& runs, bool live = false);

}  // namespace weir
