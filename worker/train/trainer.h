#pragma once

#include "worker/client/exchange.h"
#include "worker/data/job_data.h"
#include "worker/train/network.h"

namespace weir {

// The largest batch that the job's network has to hold, in training or in evaluation.
// `samples` is the number of training rows, or 0 if that is not known.
int64_t NetworkCapacity(const Job& job, int64_t inputs, int64_t samples = 0);

// Trains a built-in model until the job ends. Closes the exchange whether or not training succeeds.
Status Train(const Job& job, const JobData& data, TrainingDevice& device, Exchange& exchange);

}  // namespace weir
