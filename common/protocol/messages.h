// The protocol's messages as plain values. proto/weir.proto documents every field.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "common/job/job.h"
#include "common/params/blocks/layout.h"

namespace weir {

inline constexpr uint32_t kProtocolVersion = 2;

// Encoded once, shared by every message that carries it. Null is empty.
using Payload = std::shared_ptr<const std::string>;

inline std::string_view Bytes(const Payload& payload) {
  return payload ? std::string_view(*payload) : std::string_view();
}
inline Payload MakePayload(std::string bytes) {
  return std::make_shared<const std::string>(std::move(bytes));
}

// A shard stops publishing while a seated worker has this much left to apply, and a worker says so
// whenever it has applied an eighth of it. That bounds the queues on both sides.
inline constexpr int64_t kMaxBacklogBytes = int64_t{256} << 20;
inline constexpr int64_t kAppliedNoticeBytes = kMaxBacklogBytes / 8;
inline int64_t BacklogBytes(const Payload& payload) { return 512 + std::ssize(Bytes(payload)); }

// The arrays that whoever fetches may have asked for and not yet got.
inline constexpr size_t kFetchWindow = 8;

// The batches that a script's loader may hold without a step, and the end of the longest job.
inline constexpr size_t kMostPrefetched = 4096;
inline constexpr int64_t kMaxPosition = int64_t{1} << 60;

// All zero is the first weights, which everyone draws from the seed. A script's own first weights
// have their checksum as the term of era 0.
struct Version {
  uint64_t generation = 0;
  uint64_t term = 0;
  uint64_t number = 0;
  auto operator<=>(const Version&) const = default;  // NOLINT(modernize-use-nullptr)
};

// How a process presents itself to people.
struct Identity {
  std::string name;
  std::string host;
  std::string device;
  std::string metrics_address;
};

struct Participant {
  uint64_t worker = 0;
  uint64_t incarnation = 0;
  int64_t first = 0;
  bool operator==(const Participant&) const = default;
};

struct Barrier {
  uint64_t id = 0;
  int64_t step = 0;
  bool final = false;
  bool unsaved = false;
  bool operator==(const Barrier&) const = default;
};

struct Membership {
  Version version;
  std::vector<uint64_t> workers;
  std::vector<Participant> participants;
  std::vector<uint64_t> terms;
  std::vector<uint64_t> saved;
  Barrier barrier;
  uint64_t evaluator = 0;
  uint64_t leader = 0;
  bool operator==(const Membership&) const = default;
};

// Where a worker's time has gone, in seconds.
struct TimeSplit {
  double data = 0;     // waiting for a batch
  double compute = 0;  // layers, evaluation included
  double encode = 0;   // optimizer, threshold, coding, applying updates
  double wait = 0;     // waiting for updates
};

// Joules or seconds.
struct PhaseSplit {
  double loading = 0;
  double computing = 0;
  double waiting = 0;

  double total() const { return loading + computing + waiting; }
};
using Phase = double PhaseSplit::*;
inline constexpr std::array<std::pair<const char*, Phase>, 3> kPhases = {
    {{"loading", &PhaseSplit::loading},
     {"computing", &PhaseSplit::computing},
     {"waiting", &PhaseSplit::waiting}}};

struct Meter {
  uint64_t id = 0;
  bool gpu = false;
  PhaseSplit joules;
};

struct Energy {
  PhaseSplit joules;
  PhaseSplit seconds;
};

struct Report {
  int64_t steps = 0;
  int64_t samples = 0;
  int64_t bytes_pushed = 0;
  int64_t bytes_pulled = 0;
  TimeSplit seconds;
  uint64_t done = 0;
  std::vector<Meter> meters;
  PhaseSplit metered_seconds;
};

struct Totals {
  double train_seconds = 0;
  int64_t steps = 0;
  int64_t skipped_steps = 0;
  int64_t bytes_pushed = 0;
  int64_t bytes_pulled = 0;
  int64_t max_staleness = 0;
  std::optional<Energy> energy;
};

struct Progress {
  int64_t samples = 0;
  int64_t end = 0;
  int64_t done = 0;
  double steps = 0;

  // A sum of shares may fall just short of a whole number.
  int64_t whole_steps() const { return static_cast<int64_t>(std::clamp(steps + 1e-6, 0.0, 1e18)); }
};

struct RecoveryState {
  uint64_t generation = 0;
  Membership membership;
  int64_t position = 0;
  Totals totals;
  Report report;
  Progress progress;
};

struct Hello {
  uint32_t protocol = kProtocolVersion;
  uint64_t run_id = 0;
  uint64_t id = 0;
  bool from_shard = false;
  bool probe = false;
  int shard = 0;
  Settings settings;
  std::optional<Manifest> manifest;
  Identity identity;
  Version version;
  bool whole = false;
  RecoveryState recovery_state;
};

struct RunInfo {
  enum class Origin : uint8_t { kReplicas, kSeed, kCheckpoint };
  uint64_t run_id = 0;
  uint64_t generation = 0;
  int planned_workers = 0;
  Origin origin = Origin::kReplicas;
  uint64_t checkpoint = 0;
  int64_t optimizer_steps = 0;
  std::optional<Manifest> manifest;
};

struct SubscribeReply {
  Version version;
  bool download = false;
};

struct Replay {
  Version from;
  Version to;
  Payload payload;
};

struct JoinRequest {
  uint64_t incarnation = 0;
  std::vector<uint64_t> terms;
  int64_t done = 0;
  std::optional<int64_t> slot;
  float step_seconds = 0;
  double train_seconds = 0;
  bool idle = false;
  bool closed = false;
};

struct ShardState {
  uint64_t generation = 0;
  uint64_t term = 0;
  std::optional<Version> unrecoverable;
  uint64_t barrier = 0;
  uint64_t number = 0;
  int64_t optimizer_steps = 0;
  bool leaving = false;
};

struct Lease {
  int64_t begin = 0;
  int64_t count = 0;
  float share = 0;
  bool evaluate = false;
  bool operator==(const Lease&) const = default;
};

struct Push {
  uint64_t incarnation = 0;
  int64_t step = 0;
  int64_t samples = 0;
  bool skipped = false;
  float loss = 0;
  int64_t staleness = 0;
  float seconds = 0;
  float share = 0;
  float rate = 0;
  std::vector<Lease> used;
  float ratio = 0;
  float overhead = 0;
  Payload payload;

  bool trained() const { return samples > 0 || share > 0; }
};

struct BatchRequest {
  uint64_t generation = 0;
  int64_t samples = 0;
  int64_t batch_size = 0;
  int64_t end = 0;
  int64_t wanted = 0;
  std::vector<Lease> spent;
};

struct BatchGrant {
  std::vector<Lease> leases;
  int64_t assigned = 0;
  int64_t used = 0;
};

struct Checksum {
  size_t block = 0;
  uint64_t value = 0;
};

struct Update {
  uint64_t number = 0;
  uint64_t incarnation = 0;
  int64_t acked = 0;
  int64_t clock = 0;
  uint64_t final = 0;
  std::vector<Checksum> checksums;
  std::vector<Lease> leases;
  int64_t position = 0;
  std::optional<Totals> totals;
  std::optional<Progress> progress;
  float ratio = 0;
  Payload payload;
};

struct Applied {
  int64_t bytes = 0;
};

struct Fetch {
  size_t block = 0;
  ArrayKind array = ArrayKind::kWeights;
  uint64_t tag = 0;
};

struct FetchLog {
  uint64_t since = 0;
};

struct BlockData {
  size_t block = 0;
  ArrayKind array = ArrayKind::kWeights;
  uint64_t tag = 0;
  Payload payload;
};

struct Scores {
  std::optional<double> test_loss;
  std::optional<double> test_accuracy;
  std::optional<double> validation_loss;
  std::optional<double> validation_accuracy;
};

struct Evaluation {
  int64_t position = 0;
  Scores scores;
  uint64_t barrier = 0;
};

struct Wait {
  std::string whom;
  bool advancing = false;
};

struct End {
  enum class Kind : uint8_t { kFailed, kFinished, kRefused, kLeaving, kDiverged, kBusy, kUnfit };
  Kind kind = Kind::kFailed;
  std::string reason;
};

// Never on the wire. From a transport, its last word about a link; to one, the order to cut it.
struct Lost {
  std::string reason;
};

using Message = std::variant<Hello, RunInfo, Membership, SubscribeReply, Replay, JoinRequest,
                             ShardState, Push, Update, Applied, Fetch, FetchLog, BlockData,
                             Evaluation, Report, Wait, End, BatchRequest, BatchGrant, Lost>;

// A shard that is called has its number as its id, and callers count from kFirstCaller. Within
// shard 0, the coordinator and the shard are 0 to each other.
using PeerId = uint64_t;
inline constexpr PeerId kCoordinator = 0;
inline constexpr PeerId kFirstCaller = 1000;

// A message and the peer that it comes from or goes to.
struct Envelope {
  PeerId peer = 0;
  Message message;
};

// What a running job tells `weir export`.
struct Description {
  uint64_t run_id = 0;
  Manifest manifest;
  std::vector<Address> servers;
  int shard = 0;
};

}  // namespace weir
