// The messages that open a link, admit a worker to training, and end a link.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/cause.h"
#include "common/job/agreed_settings.h"
#include "common/protocol/membership.h"
#include "common/protocol/row_messages.h"
#include "common/protocol/statistics.h"
#include "common/protocol/training_messages.h"

namespace weir {

// Released daemons refuse any other version, so the protocol grows by features (negotiation.h).
inline constexpr uint32_t kProtocolVersion = 2;

// What a daemon last heard from a coordinator. A restarted coordinator rebuilds its state from
// these.
struct RecoveryState {
  uint64_t generation = 0;
  Membership membership;
  int64_t position = 0;  // every sample before this position is done
  Totals totals;
  Report report;  // the last one that the worker sent
  Progress progress;
};
void Fields(Is<RecoveryState> auto& m, auto f) {
  f("era", m.generation);
  f("roster", m.membership);
  f("position", m.position);
  f("totals", m.totals);
  f("report", m.report);
  f("course", m.progress);
}

// The caller's first message on every link.
struct Hello {
  uint32_t protocol = kProtocolVersion;
  uint64_t run_id = 0;  // 0 until the caller has joined a run
  uint64_t id = 0;      // drawn at random by the caller's process
  bool from_shard = false;
  bool probe = false;  // a shard asks which process answers at its own address
  int shard = 0;       // the shard that a worker means to reach, or a calling shard's own number
  Settings settings;
  std::optional<Manifest> manifest;  // from a worker to shard 0
  Identity identity;
  Version version;     // of the worker's replica of this shard, or of a calling shard's weights
  bool whole = false;  // the replica has every block at that version
  RecoveryState recovery_state;  // to shard 0
  FeatureSpec features;
  bool from_relay = false;  // opens a relay's link or, within a Bundle, its own subscription
  bool owns_rows = false;   // a shard calls the next one, which keeps the copy of its rows
};
void Fields(Is<Hello> auto& m, auto f) {
  f("protocol", m.protocol);
  f("run_id", m.run_id);
  f("id", m.id);
  f("from_shard", m.from_shard);
  f("probe", m.probe);
  f("shard", m.shard);
  f("settings", m.settings);
  f("manifest", m.manifest);
  f("name", m.identity.name);
  f("host", m.identity.host);
  f("device", m.identity.device);
  f("metrics_address", m.identity.metrics_address);
  f("version", m.version);
  f("whole", m.whole);
  f("memory", m.recovery_state);
  f("features", m.features.supported);
  f("required_features", m.features.required);
  f("typed_settings", m.features.settings);
  f("from_relay", m.from_relay);
  f("relay", m.identity.relay);
  f("owns_rows", m.owns_rows);
}

// Names the run and its generation. The coordinator sends it to each caller, and to all again with
// each new generation.
struct RunInfo {
  // Where a shard that has no weights of this generation gets them.
  enum class Origin : uint8_t { kReplicas, kSeed, kCheckpoint };

  uint64_t run_id = 0;
  uint64_t generation = 0;
  int planned_workers = 0;  // sets the number of samples in a step of the rate schedule
  Origin origin = Origin::kReplicas;
  uint64_t checkpoint = 0;  // the checkpoint whose saved state a worker loads, or 0
  int64_t optimizer_steps = 0;
  std::optional<Manifest> manifest;  // to shards
  Features features;                 // that the job requires
  Features common_features;  // that the coordinator supports; without servers, that all ranks do
  bool rewound = false;      // the generation began at a checkpoint that --resume-from chose
};
void Fields(Is<RunInfo> auto& m, auto f) {
  f("run_id", m.run_id);
  f("era", m.generation);
  f("planned_workers", m.planned_workers);
  f("origin", m.origin);
  f("checkpoint", m.checkpoint);
  f("optimizer_steps", m.optimizer_steps);
  f("manifest", m.manifest);
  f("features", m.features);
  f("common_features", m.common_features);
  f("rewound", m.rewound);
}

// A shard's answer to a worker's Hello. Replays then bring the replica to `version`. With
// `download`, the worker fetches every block instead.
struct SubscribeReply {
  Version version;
  bool download = false;
  Features features;  // that both ends of this link support
  // After a Replacement or a new start, these let the worker skip the blocks that it already has.
  std::vector<Checksum> checksums;
  bool trial = false;  // the worker may not ask to take part until its link has passed a test
};
void Fields(Is<SubscribeReply> auto& m, auto f) {
  f("version", m.version);
  f("download", m.download);
  f("features", m.features);
  f("checksums", m.checksums);
  f("trial", m.trial);
}

// Ends a worker's trial or, without `passed`, asks it to time the arrival of the next update.
struct LinkTest {
  bool passed = false;
};

void Fields(Is<LinkTest> auto& m, auto f) { f("passed", m.passed); }

// The answer to a LinkTest. A worker on trial also sends one when its replica becomes current.
struct LinkTiming {
  std::optional<double> seconds;  // between the arrivals of the LinkTest and of the whole update
  uint64_t number = 0;            // the last update that the worker has applied
  bool current = false;
};

void Fields(Is<LinkTiming> auto& m, auto f) {
  f("seconds", m.seconds);
  f("number", m.number);
  f("current", m.current);
}

// A worker asks to take part under this incarnation, and stops taking part under any lower one.
struct JoinRequest {
  uint64_t incarnation = 0;
  std::vector<uint64_t> terms;  // of the shards that its replica follows; empty until it has all
  int64_t done = 0;  // the previous incarnation's last step that every shard acknowledged
  std::optional<int64_t> slot;  // its slot in the checkpoint whose state it has loaded
  float step_seconds = 0;
  double train_seconds = 0;           // the job's, by the worker's clock
  bool idle = false;                  // a script does not want to take part for now
  bool closed = false;                // a script will never take part again
  std::optional<std::string> finish;  // a script asks the job to finish, for this reason
  std::optional<ScriptNotes> notes;   // from after a closed script's last push
  std::optional<WeightsOffer> offer;  // from a closed script
};
void Fields(Is<JoinRequest> auto& m, auto f) {
  f("ticket", m.incarnation);
  f("terms", m.terms);
  f("done", m.done);
  f("slot", m.slot);
  f("step_seconds", m.step_seconds);
  f("train_seconds", m.train_seconds);
  f("rests", m.idle);
  f("closed", m.closed);
  f("finish", m.finish);
  f("notes", m.notes);
  f("offer", m.offer);
}

// What a shard tells the coordinator whenever its state changes.
struct ShardState {
  uint64_t generation = 0;
  uint64_t term = 0;                     // 0 until the shard has weights
  std::optional<Version> unrecoverable;  // no worker of this membership has the shard's weights
  uint64_t barrier = 0;                  // the barrier whose state can now be fetched, or 0
  uint64_t number = 0;                   // the update number of that state
  int64_t optimizer_steps = 0;
  bool leaving = false;    // the process got SIGTERM, and exits when the coordinator tells it to
  uint64_t staged = 0;     // the last Replacement whose weights it has fetched
  uint64_t replaced = 0;   // the last Replacement that it has committed
  float step_seconds = 0;  // its mean time for the pushes and the update of one step
  bool copying = false;    // the copy of its rows is missing or is catching up, so nobody may train
  std::vector<TableCounts> tables;
};
void Fields(Is<ShardState> auto& m, auto f) {
  f("era", m.generation);
  f("term", m.term);
  f("stranded", m.unrecoverable);
  f("mark", m.barrier);
  f("number", m.number);
  f("optimizer_steps", m.optimizer_steps);
  f("leaving", m.leaving);
  f("staged", m.staged);
  f("replaced", m.replaced);
  f("step_seconds", m.step_seconds);
  f("copying", m.copying);
  f("tables", m.tables);
}

// Sent once a second while the job makes no progress.
struct Wait {
  std::string whom;        // what the job waits for, in words for people
  bool advancing = false;  // weights are being transferred, so the receiver restarts its deadline
  std::vector<int64_t> shards;  // the shards with which `whom` begins
};
void Fields(Is<Wait> auto& m, auto f) {
  f("whom", m.whom);
  f("advancing", m.advancing);
  f("shards", m.shards);
}

// The sender's last message on a link.
struct End {
  enum class Kind : uint8_t {
    kFailed,    // the receiver exits with this failure
    kFinished,  // the job has finished or stopped
    kRefused,   // the receiver does not belong to this job, which goes on without it
    kLeaving,   // one process goes, and the job does not end
    kDiverged,  // the same, because that process's training has diverged
    kBusy,      // the receiver should call again
    kUnfit,     // the same as kRefused, and calling again cannot help
  };
  Kind kind = Kind::kFailed;
  std::string reason;  // for people
  Cause cause = Cause::kOther;
};
void Fields(Is<End> auto& m, auto f) {
  f("kind", m.kind);
  f("reason", m.reason);
  f("cause", m.cause);
}

// Never sent on the wire. A transport delivers it when a link has closed, and cuts a link when it
// is given one.
struct Lost {
  std::string reason;
};

}  // namespace weir
