// The protocol's messages as plain values. proto/weir.proto documents every field.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/blocks/manifest.h"
#include "common/job/job.h"
#include "common/protocol/acks.h"

namespace weir {

inline constexpr uint32_t kProtocolVersion = 1;

// Encoded once, shared by every message that carries it. Null is empty.
using Payload = std::shared_ptr<const std::string>;

inline std::string_view Bytes(const Payload& payload) {
  return payload ? std::string_view(*payload) : std::string_view();
}
inline Payload MakePayload(std::string bytes) {
  return std::make_shared<const std::string>(std::move(bytes));
}

// A shard stops publishing while a worker has this much left to apply, and a worker says how far it
// is whenever it has applied an eighth of it. That bounds the queues on both sides.
inline constexpr int64_t kMaxBacklogBytes = int64_t{256} << 20;
inline constexpr int64_t kAppliedNoticeBytes = kMaxBacklogBytes / 8;
inline int64_t BacklogBytes(const Payload& update) { return 512 + std::ssize(Bytes(update)); }

struct Version {
  uint64_t term = 0;
  uint64_t number = 0;
  bool operator==(const Version&) const = default;
};

// How a process presents itself to people.
struct Identity {
  std::string name;
  std::string host;
  std::string device;
  std::string metrics_address;
};

struct Hello {
  uint32_t protocol = kProtocolVersion;
  uint64_t run_id = 0;
  uint64_t worker_id = 0;
  int shard = 0;
  Settings settings;
  std::optional<Manifest> manifest;
  Identity identity;
};

struct Roster {
  uint64_t number = 0;
  std::vector<uint64_t> workers;
};

struct Lease {
  int64_t begin = 0;
  int64_t count = 0;
  float share = 0;
  bool evaluate = false;
  bool operator==(const Lease&) const = default;
};

struct Grant {
  std::vector<Lease> leases;
  bool last = false;
};

struct Welcome {
  uint64_t run_id = 0;
  uint64_t term = 0;
  Roster roster;
  int planned_workers = 0;
  std::optional<Manifest> manifest;
  Grant grant;
};

struct Push {
  uint64_t term = 0;
  int64_t step = 0;
  int64_t samples = 0;
  float loss = 0;
  int64_t staleness = 0;
  float share = 0;
  float rate = 0;
  Payload payload;
};

struct Checksum {
  size_t block = 0;
  uint64_t value = 0;
};

struct Update {
  Version version;
  Acks acks;
  int64_t clock = 0;
  bool final = false;
  std::vector<Checksum> checksums;
  Grant grant;
  Payload payload;
};

struct Idle {};

struct Applied {
  uint64_t number = 0;
};

struct Resend {
  size_t block = 0;
};

struct BlockData {
  size_t block = 0;
  Version version;
  Payload payload;
};

struct Evaluation {
  int64_t position = 0;
  double loss = 0;
  std::optional<double> accuracy;
};

// Where a worker's time has gone, in seconds.
struct TimeSplit {
  double data = 0;     // waiting for a batch
  double compute = 0;  // layers, evaluation included
  double encode = 0;   // optimizer, threshold, coding, applying updates
  double wait = 0;     // waiting for updates
};

struct Report {
  int64_t bytes_pushed = 0;
  int64_t bytes_pulled = 0;
  TimeSplit seconds;
  bool done = false;
};

struct End {
  enum class Kind : uint8_t { kFailed, kFinished, kRefused };
  Kind kind = Kind::kFailed;
  std::string reason;
};

// Never on the wire: the transport's last word about a peer.
struct Lost {
  std::string reason;
};

using Message = std::variant<Hello, Welcome, Push, Update, Idle, Applied, Resend, BlockData,
                             Evaluation, Report, End, Lost>;

// On a worker, a peer's id is its shard number. On a shard, shard 0 is 0 and callers count from 1.
using PeerId = uint64_t;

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
