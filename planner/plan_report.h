#pragma once

#include "common/base/json.h"
#include "planner/plan_inputs.h"
#include "planner/pricing.h"

namespace weir {

Json Describe(const Problem& problem, const PricedPlan& quote);

// Of quotes as Describe gives them, each with the label of its row.
std::string QuoteTable(const std::vector<std::pair<std::string, Json>>& quotes);

// "$1.23", with more digits for less than a dime.
std::string Dollars(double usd);

// Adds where the job is unlike what was measured.
void NoteExtrapolations(const Problem& problem, int workers, const CompressionSpec& compression,
                        Provenance& provenance);

// Adds what this choice rests on.
void NoteSources(const Problem& problem, const PricedPlan& quote, Provenance& provenance);

Json Describe(const Provenance& provenance);
std::string ProvenanceText(const Provenance& provenance);

}  // namespace weir
