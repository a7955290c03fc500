// The costs that `weir profile` measures with one worker and one shard. docs/planning.md describes
// the file that stores them.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "common/params/blocks/pieces.h"
#include "planner/workload.h"

namespace weir {

// The bytes and time of one step's exchange under one compression setting.
struct ExchangeCost {
  CompressionSpec compression;
  double push_bytes = 0;
  double pull_bytes = 0;
  double encode_seconds = 0;     // the worker's optimizer, compression, coding and applying
  double aggregate_seconds = 0;  // the shard's time to aggregate one push
  double publish_seconds = 0;    // the shard's time to publish one update
  double message_seconds = 0;    // the rest of the shard's CPU time, for receiving and sending
  double transit_seconds = 0;    // the rest of the worker's wait, for both ways over loopback
  // Not measured: what one shard gets of a push that may travel in pieces, or else zeros.
  PushSize for_pieces{};
};

// Each cost with its key in the profile's file.
inline constexpr std::array<std::pair<const char*, double ExchangeCost::*>, 7> kExchangeCosts = {{
    {"push_bytes", &ExchangeCost::push_bytes},
    {"pull_bytes", &ExchangeCost::pull_bytes},
    {"encode_seconds", &ExchangeCost::encode_seconds},
    {"fold_seconds", &ExchangeCost::aggregate_seconds},
    {"publish_seconds", &ExchangeCost::publish_seconds},
    {"message_seconds", &ExchangeCost::message_seconds},
    {"transit_seconds", &ExchangeCost::transit_seconds},
}};

// Returns "none", "bf16", "ratio 100" or "threshold 0.001, ratio 100", for example.
std::string CompressionName(const CompressionSpec& compression);

// Returns the overrides that give a job this compression setting.
std::vector<std::string> CompressionKeys(const CompressionSpec& compression);

// One job's costs on one machine. The methods require `exchanges` to have at least two different
// ratios without a fixed threshold, which ReadProfile and MakeProfile guarantee.
struct Profile {
  std::string model;  // the ModelKey of the job that was profiled
  std::string host;
  std::string device;
  int64_t threads = 1;
  int64_t parameters = 0;
  int64_t batch_size = 0;     // 0 for a script without Weir's sampler
  int64_t total_samples = 0;  // the samples that a script's sampler will hand out in all
  Affine compute_seconds;     // a step's forward and backward passes and its wait for data
  double worker_peak_bytes = 0;
  std::vector<ExchangeCost> exchanges;

  bool on_gpu() const { return !device.starts_with("cpu"); }

  // Returns the measured costs. For a ratio that was not measured, it assumes that costs are linear
  // in the bytes sent. It fails for any other setting that was not measured.
  StatusOr<ExchangeCost> CostOf(const CompressionSpec& compression) const;
  // Returns false if CostOf would have to extrapolate beyond the measured ratios.
  bool Covers(const CompressionSpec& compression) const;
  // Returns the part of each cost that would remain if the messages were empty.
  ExchangeCost Floor() const;
};

// Describes the layers, loss, optimizer and precision, on which a profile's costs depend. The batch
// size and the compression are left out, because a profile covers several of each.
std::string ModelKey(const Job& job);

std::string ToJson(const Profile& profile);
StatusOr<Profile> ReadProfile(const std::string& path);

}  // namespace weir
