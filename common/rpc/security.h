#pragma once

#include <optional>

#include "common/job/job.h"

namespace weir {

// Fails as bad input unless the job may use plain connections: it says `security.mode: none`, or
// it says nothing and all of its servers, and `other` if given, are on loopback.
Status CheckSecurity(const Job& job, const std::optional<Address>& other = std::nullopt);

}  // namespace weir
