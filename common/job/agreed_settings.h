// The job keys on which all daemons of a job must agree, in the form that Weir 0.1 compares.
//
// This map is frozen. A released daemon compares the text of each value, and refuses a key that
// only one side has. A new job key goes into FeatureSpec::settings instead (features.h).
#pragma once

#include "common/job/job.h"

namespace weir {

using Settings = std::map<std::string, std::string>;
Settings AgreedSettings(const Job& job);

// Describes the first key whose values differ, or returns nothing. `owner` has the `own` settings.
std::optional<std::string> FirstDifference(const Settings& peer, const Settings& own,
                                           const char* owner = "the server");

}  // namespace weir
