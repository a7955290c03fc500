#pragma once

#include <string>
#include <vector>

#include "planner/pricing.h"

namespace weir {

// Where a plan's figures come from, in words.
struct Provenance {
  std::vector<std::string> measured;
  std::vector<std::string> data_sheets;
  std::vector<std::string> assumed;
  std::vector<std::string> extrapolated;
};

// Adds where the job is unlike what was measured.
void NoteExtrapolations(const Problem& problem, int workers, const CompressionSpec& compression,
                        Provenance& provenance);

// Adds what this choice rests on.
void NoteSources(const Problem& problem, const PricedPlan& plan, Provenance& provenance);

}  // namespace weir
