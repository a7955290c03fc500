// What the user may tell the planner. Each member is named after its flag in docs/planning.md.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace weir {

// How long `weir profile` measures each setting, unless --seconds is given.
inline constexpr double kDefaultProfileSeconds = 3;

// Describes a model that the job file does not. At most one member may be set.
struct ModelOptions {
  std::string description;           // the path of a file that weir.torch.describe wrote
  std::optional<double> parameters;  // the number of weights, if nothing else is known
};

// The options of `weir plan`, apart from its goal. An empty path means that none was given.
struct PlannerOptions {
  // The files to read, and the one to write.
  std::string profile;
  std::string description;
  std::string catalog;
  std::string write_job;

  // How long to train, if not as long as the job says.
  std::optional<double> steps;
  std::optional<double> target_loss;
  std::vector<std::string> histories;
  std::string loss;

  // The settings that the search may choose from.
  std::vector<std::string> modes = {"sync", "ssp", "async"};
  std::vector<std::string> exchanges = {"server", "allreduce", "allgather"};
  int max_workers = 1024;
  double max_ratio = 1000;
  bool no_spot = false;

  // Assumptions about the network and the cloud.
  double link_mbit = 1000;
  double round_trip_ms = 1;
  int zones = 1;
  double usd_per_gb = 0.01;
  int regions = 1;
  double region_usd_per_gb = 0.02;
  double region_round_trip_ms = 80;
  double interruptions_per_hour = 0.05;
  double start_seconds = 120;

  // These describe the user's own machines, so they apply only without a catalog.
  std::optional<double> server_link_mbit;
  std::vector<double> worker_seconds;
};

}  // namespace weir
