// One process of a job without servers.
#pragma once

#include "peer/team.h"
#include "worker/service/station.h"
#include "worker/train/open_device.h"

namespace weir {

struct RankOptions {
  DeviceChoice device;
  StationOptions station;  // those of all ranks; each derives its own
  bool restart = false;
  Team::Quit quit;
};

// The job for a number of workers.
using JobLoader = std::function<StatusOr<Job>(int workers)>;

// If the ranks agree on the outcome, only rank 0 returns a failure, so that it is said once.
Status RunRank(const Job& written, const JobLoader& load, RankOptions options);

}  // namespace weir
