#pragma once

#include "worker/client/exchange.h"
#include "worker/data/job_data.h"
#include "worker/train/network.h"

namespace weir {

// The rows for which a job's network holds activations.
int64_t NetworkCapacity(const Job& job, int64_t inputs);

// Trains a built-in model until the job ends, and closes the exchange whatever happens.
Status Train(const Job& job, const JobData& data, TrainingDevice& device, Exchange& exchange);

}  // namespace weir
