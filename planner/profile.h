// What `weir profile` measures, with one worker and one shard. docs/planning.md describes the file.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "planner/workload.h"

namespace weir {

// One step's exchange under one compression setting.
struct ExchangeCost {
  CompressionSpec compression;
  double push_bytes = 0;
  double pull_bytes = 0;
  double encode_seconds = 0;     // on the worker: optimizer, threshold, coding, applying the update
  double aggregate_seconds = 0;  // on the shard: one push
  double publish_seconds = 0;    // and one update
  double message_seconds = 0;    // the rest of the shard's CPU time: receiving and sending
  double transit_seconds = 0;  // the rest of the worker's wait: the way there and back on loopback
};

inline constexpr std::array<std::pair<const char*, double ExchangeCost::*>, 7> kExchangeCosts = {{
    {"push_bytes", &ExchangeCost::push_bytes},
    {"pull_bytes", &ExchangeCost::pull_bytes},
    {"encode_seconds", &ExchangeCost::encode_seconds},
    {"fold_seconds", &ExchangeCost::aggregate_seconds},
    {"publish_seconds", &ExchangeCost::publish_seconds},
    {"message_seconds", &ExchangeCost::message_seconds},
    {"transit_seconds", &ExchangeCost::transit_seconds},
}};

// "none", "bf16", "ratio 100" or "threshold 0.001, ratio 100".
std::string CompressionName(const CompressionSpec& compression);

// The overrides that give a job this setting.
std::vector<std::string> CompressionKeys(const CompressionSpec& compression);

struct Profile {
  std::string model;  // ModelKey of the job
  std::string host;
  std::string device;
  int64_t threads = 1;
  int64_t parameters = 0;
  int64_t batch_size = 0;     // 0 for a script without Weir's sampler
  int64_t total_samples = 0;  // of a script's sampler
  Affine compute_seconds;     // of the layers, with the wait for data
  double worker_peak_bytes = 0;
  std::vector<ExchangeCost> exchanges;

  bool on_gpu() const { return !device.starts_with("cpu"); }

  // Between and beyond the measured ratios, costs are taken to be linear in the bytes.
  StatusOr<ExchangeCost> CostOf(const CompressionSpec& compression) const;
  bool Covers(const CompressionSpec& compression) const;
  // What would be left of each cost with empty messages.
  ExchangeCost Floor() const;
};

// All of a job that its costs depend on, but for the batch and the compression.
std::string ModelKey(const Job& job);

std::string ToJson(const Profile& profile);
StatusOr<Profile> ReadProfile(const std::string& path);

}  // namespace weir
