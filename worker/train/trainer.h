#pragma once

#include "worker/client/exchange.h"
#include "worker/data/job_data.h"
#include "worker/train/network.h"

namespace weir {

// The largest batch that the job's network has to hold, in training or in evaluation.
int64_t NetworkCapacity(const Job& job, int64_t inputs);

// Trains a built-in model until the job ends. Closes the exchange whether or not training succeeds.
Status Train(const Job& job, const JobData& data, TrainingDevice& device, Exchange& exchange);

}  // namespace weir
