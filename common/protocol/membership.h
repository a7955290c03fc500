// Who takes part in a job, and which version of the weights they hold.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "common/protocol/fields.h"

namespace weir {

// Names one state of a shard's weights. All zero is the first weights, which everyone draws from
// the seed. First weights that a worker brings have generation 0 and their checksum as the term.
struct Version {
  uint64_t generation = 0;  // rises when the whole job starts or returns to a checkpoint
  uint64_t term = 0;        // rises with each new process of the shard
  uint64_t number = 0;      // rises with each update that changes weights
  auto operator<=>(const Version&) const = default;  // NOLINT(modernize-use-nullptr)
};
void Fields(Is<Version> auto& m, auto f) {
  f("era", m.generation);
  f("term", m.term);
  f("number", m.number);
}

// How a worker appears in logs and in the job's status.
struct Identity {
  std::string name;
  std::string host;
  std::string device;
  std::string metrics_address;
  std::string relay;  // the address of its relay, which that relay replaces with its name
};

// A worker that is allowed to push, from step `first` on. A worker raises its incarnation each time
// it stops taking part, and each incarnation is admitted at most once.
struct Participant {
  uint64_t worker = 0;
  uint64_t incarnation = 0;
  int64_t first = 0;
  bool operator==(const Participant&) const = default;
};
void Fields(Is<Participant> auto& m, auto f) {
  f("worker", m.worker);
  f("ticket", m.incarnation);
  f("first", m.first);
}

// Tells shards and workers to save their state for a checkpoint once `step` is acknowledged.
struct Barrier {
  uint64_t id = 0;  // 0 means that there is no barrier
  int64_t step = 0;
  bool final = false;    // nobody trains, because the job is ending or pauses to validate
  bool unsaved = false;  // the job pauses, and no checkpoint is written
  bool operator==(const Barrier&) const = default;
};
void Fields(Is<Barrier> auto& m, auto f) {
  f("id", m.id);
  f("step", m.step);
  f("final", m.final);
  f("unsaved", m.unsaved);
}

// The coordinator's list of the job's workers. Workers forward it to the other shards, and a
// released worker drops the fields that it does not know. A new field therefore needs a required
// feature (negotiation.h).
struct Membership {
  Version version;                        // the coordinator's term, and its count of changes
  std::vector<uint64_t> workers;          // all whose replicas a recovering shard waits for
  std::vector<Participant> participants;  // a participant's index here is its slot
  std::vector<uint64_t> terms;            // each shard's highest known term
  std::vector<uint64_t> saved;            // each shard's update number in the last checkpoint
  Barrier barrier;
  uint64_t evaluator = 0;  // the worker that scores the weights at a final barrier
  uint64_t leader = 0;     // in a job of scripts, the worker that logs and saves
  bool operator==(const Membership&) const = default;
};
void Fields(Is<Membership> auto& m, auto f) {
  f("version", m.version);
  f("workers", m.workers);
  f("seats", m.participants);
  f("terms", m.terms);
  f("saved", m.saved);
  f("mark", m.barrier);
  f("evaluator", m.evaluator);
  f("leader", m.leader);
}

}  // namespace weir
