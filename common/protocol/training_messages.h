// The messages that carry samples, deltas and weights.
#pragma once

#include <optional>
#include <vector>

#include "common/params/blocks/layout.h"
#include "common/params/codec/delta.h"
#include "common/protocol/membership.h"
#include "common/protocol/payload.h"
#include "common/protocol/script_messages.h"
#include "common/protocol/statistics.h"

namespace weir {

// The most batches that a script's loader may hold without taking a step.
inline constexpr size_t kMostPrefetched = 4096;
inline constexpr int64_t kMaxPosition = int64_t{1} << 60;

// Permission to take one step on `count` samples from position `begin`. Positions count through the
// shuffled samples of all epochs. With a count of 0, the worker sends an empty push.
struct Lease {
  int64_t begin = 0;
  int64_t count = 0;
  float share = 0;        // this step's weight in the average over workers
  bool evaluate = false;  // the worker evaluates its replica before the step
  bool operator==(const Lease&) const = default;
};
void Fields(Is<Lease> auto& m, auto f) {
  f("begin", m.begin);
  f("count", m.count);
  f("share", m.share);
  f("evaluate", m.evaluate);
}

// A message's deltas in decoded form, by block id. They never travel. Within a worker they let a
// thread other than the training thread do the coding.
using DecodedDeltas = std::shared_ptr<const std::vector<Delta>>;

// The deltas for some of a shard's blocks, sent ahead of the Push or Update that has the rest.
struct Piece {
  size_t first = 0;  // the number of blocks that earlier pieces have covered
  // For a piece of a push, these are the same as in the Push.
  uint64_t incarnation = 0;
  int64_t step = 0;
  float ratio = 0;
  int64_t job_step = 0;
  Payload payload;
};
void Fields(Is<Piece> auto& m, auto f) {
  f("first", m.first);
  f("ticket", m.incarnation);
  f("step", m.step);
  f("ratio", m.ratio);
  f("job_step", m.job_step);
}

// One step's deltas from a worker, for the blocks of one shard.
struct Push {
  uint64_t incarnation = 0;
  int64_t step = 0;
  int64_t samples = 0;
  bool skipped = false;  // the step does not count, because it was not finite or was refused
  float loss = 0;
  int64_t staleness = 0;
  float seconds = 0;
  float share = 0;          // set if the optimizer runs on the shard or in a script
  float rate = 0;           // set if the optimizer runs on the shard
  std::vector<Lease> used;  // the batches that a script has trained on since its last push
  float ratio = 0;          // with `ratio: auto`, the ratio of this push
  float overhead = 0;       // with `ratio: auto`, the exchange's time over the worker's other time
  std::optional<ScriptNotes> notes;
  std::string refusal;  // with `skipped`, why the guard refused the step, if it did
  // These two are set if the worker follows the window that the coordinator chooses.
  int64_t window = 0;    // which its next step obeys
  float waited = 0;      // the seconds that it has waited for updates since its last push
  int64_t job_step = 0;  // with compression.turns, for TurnClock
  Payload payload;
  DecodedDeltas deltas;  // if set, the payload is still to be encoded from them

  bool trained() const { return samples > 0 || share > 0; }
};
void Fields(Is<Push> auto& m, auto f) {
  f("ticket", m.incarnation);
  f("step", m.step);
  f("samples", m.samples);
  f("skipped", m.skipped);
  f("loss", m.loss);
  f("staleness", m.staleness);
  f("seconds", m.seconds);
  f("share", m.share);
  f("rate", m.rate);
  f("used", m.used);
  f("ratio", m.ratio);
  f("overhead", m.overhead);
  f("notes", m.notes);
  f("refusal", m.refusal);
  f("window", m.window);
  f("waited", m.waited);
  f("job_step", m.job_step);
}

// A script's sampler asks the coordinator for batches.
struct BatchRequest {
  uint64_t generation = 0;
  int64_t samples = 0;
  int64_t batch_size = 0;
  int64_t end = 0;           // the position at which its present pass ends
  int64_t wanted = 0;        // the total number of batches, on this link and in this generation
  std::vector<Lease> spent;  // batches that it has used and that no push will name
  int64_t planned = 0;  // the position at which its last pass will end, or 0 if it does not know
};
void Fields(Is<BatchRequest> auto& m, auto f) {
  f("era", m.generation);
  f("samples", m.samples);
  f("batch_size", m.batch_size);
  f("end", m.end);
  f("wanted", m.wanted);
  f("spent", m.spent);
  f("planned", m.planned);
}

// The coordinator's answer. In sync mode it may also come without a request.
struct BatchGrant {
  std::vector<Lease> leases;
  int64_t assigned = 0;  // the request's `end` if no sample before that is left to assign, else 0
  int64_t used = 0;      // the same, if pushes have also named all those samples
};
void Fields(Is<BatchGrant> auto& m, auto f) {
  f("leases", m.leases);
  f("lent", m.assigned);
  f("used", m.used);
}

// The XXH3-64 of a block's weights after an update.
struct Checksum {
  size_t block = 0;
  uint64_t value = 0;
};
void Fields(Is<Checksum> auto& m, auto f) {
  f("block", m.block);
  f("value", m.value);
}

// A shard's deltas for all workers, with its acknowledgement for one of them.
struct Update {
  uint64_t number = 0;
  uint64_t incarnation = 0;  // to which `acked`, `clock` and `leases` belong, or 0
  int64_t acked = 0;         // the receiver's last step that the shard has aggregated
  int64_t clock = 0;         // the last step that the shard has aggregated from every participant
  uint64_t final = 0;        // the final barrier at which the shard's weights have stopped changing
  std::vector<Checksum> checksums;

  // The coordinator adds these to the updates of shard 0.
  std::vector<Lease> leases;
  int64_t position = 0;  // every sample before this position is done
  std::optional<Totals> totals;
  std::optional<Progress> progress;
  float ratio = 0;  // with `ratio: auto`, the ratio for the next pushes
  std::optional<ScriptNews> news;
  int64_t window = 0;  // for a worker whose pushes have one: the window to adopt with its next push
  Payload payload;
  DecodedDeltas deltas;  // if set, the payload has already been decoded
};
void Fields(Is<Update> auto& m, auto f) {
  f("number", m.number);
  f("ticket", m.incarnation);
  f("acked", m.acked);
  f("clock", m.clock);
  f("final", m.final);
  f("checksums", m.checksums);
  f("leases", m.leases);
  f("position", m.position);
  f("totals", m.totals);
  f("course", m.progress);
  f("ratio", m.ratio);
  f("news", m.news);
  f("window", m.window);
}

// An earlier update from a log. Without a payload, it only changes the term.
struct Replay {
  Version from;
  Version to;
  Payload payload;
};
void Fields(Is<Replay> auto& m, auto f) {
  f("from", m.from);
  f("to", m.to);
}

// A worker has applied this many more bytes, as BacklogBytes counts them.
struct Applied {
  int64_t bytes = 0;
};
void Fields(Is<Applied> auto& m, auto f) { f("bytes", m.bytes); }

// Asks for one array of one block. The BlockData that answers repeats the first three members.
struct Fetch {
  size_t block = 0;
  ArrayKind array = ArrayKind::kWeights;
  uint64_t tag = 0;
  bool offered = false;  // asks a script for the weights of its WeightsOffer, and not its replica
};

void Fields(Is<Fetch> auto& m, auto f) {
  f("block", m.block);
  f("array", m.array);
  f("tag", m.tag);
  f("offered", m.offered);
}

// A recovering shard asks a worker for the updates in its log from this number on.
struct FetchLog {
  uint64_t since = 0;
};
void Fields(Is<FetchLog> auto& m, auto f) { f("since", m.since); }

// One array of one block, as float32.
struct BlockData {
  size_t block = 0;
  ArrayKind array = ArrayKind::kWeights;
  uint64_t tag = 0;
  Payload payload;
};
void Fields(Is<BlockData> auto& m, auto f) {
  f("block", m.block);
  f("array", m.array);
  f("tag", m.tag);
}

}  // namespace weir
