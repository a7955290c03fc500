#pragma once

#include <string>
#include <vector>

#include "planner/pricing.h"

namespace weir {

// Lists where a plan's figures come from, in phrases for the user.
struct Provenance {
  std::vector<std::string> measured;
  std::vector<std::string> data_sheets;
  std::vector<std::string> assumed;
  std::vector<std::string> extrapolated;
};

// Adds the ways in which this batch size, compression and number of workers go beyond what was
// measured.
void NoteExtrapolations(const Problem& problem, int workers, const CompressionSpec& compression,
                        Provenance& provenance);

// Adds the data sheets, assumptions and extrapolations that this plan depends on.
void NoteSources(const Problem& problem, const PricedPlan& plan, Provenance& provenance);

}  // namespace weir
