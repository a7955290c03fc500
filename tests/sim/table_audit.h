// Checks the rows of a simulated job whose scripts train the table that ScriptLoop describes.
#pragma once

#include "tests/sim/simulation.h"

namespace weir::sim {

using RowValues = std::map<int64_t, std::vector<float>>;  // with the optimizer's state, by id

// Adds the table for ScriptLoop to a script's manifest.
void AddSampleTable(Manifest& manifest, int64_t max_rows = 0);

// The rows of the first table in one store, on all shards, and in the newest checkpoint.
RowValues RowsOf(const RowStore& store);
RowValues RowsOnShards(Simulation& simulation);
RowValues RowsInCheckpoint(const std::shared_ptr<Disk>& disk);

// Call when the job has finished. Throws unless the copies and the last checkpoint have exactly the
// shards' rows, and each sample's row has been trained, and no more often than workers have taken
// it.
void CheckRowsAtEnd(Simulation& simulation);

}  // namespace weir::sim
