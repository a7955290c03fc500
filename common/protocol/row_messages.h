// The messages that carry the rows of embedding tables. All belong to the feature kTables.
// docs/protocol.md, "Tables", gives their order.
#pragma once

#include <vector>

#include "common/params/tables/table_spec.h"
#include "common/protocol/fields.h"
#include "common/protocol/payload.h"

namespace weir {

// The most bytes of ids and float32 values that a worker may look up, or push, in one step.
inline constexpr size_t kMostRowBytes = size_t{128} << 20;
// The most requests for the next step that a worker sends to one shard.
inline constexpr size_t kMostRowRequests = 1024;
// About the size of a RowData's payload, and how many a receiver asks for at a time.
inline constexpr size_t kRowDataBytes = size_t{1} << 20;
inline constexpr int64_t kRowDataWindow = 8;

// A message's payload has `count` ids or rows of this table, after those of the earlier parts.
struct TablePart {
  uint32_t table = 0;
  uint32_t count = 0;
  float rate = 0;  // in RowGradients, the table's learning rate
};
void Fields(Is<TablePart> auto& m, auto f) {
  f("table", m.table);
  f("count", m.count);
  f("rate", m.rate);
}

void Fields(Is<TableMark> auto& m, auto f) {
  f("step", m.step);
  f("floor", m.floor);
}

// A worker asks for the values of the ids in the payload.
struct RowRequest {
  uint64_t tag = 0;
  // While this incarnation takes part, the answer waits until the shard's clock is at least
  // `clock`.
  uint64_t incarnation = 0;
  int64_t clock = 0;
  bool bf16 = false;  // the form of the answer's values
  std::vector<TablePart> parts;
  Payload payload;
};
void Fields(Is<RowRequest> auto& m, auto f) {
  f("tag", m.tag);
  f("ticket", m.incarnation);
  f("clock", m.clock);
  f("bf16", m.bf16);
  f("parts", m.parts);
}

// The payload has the values, in the order of the request's ids.
struct RowReply {
  uint64_t tag = 0;
  Payload payload;
};
void Fields(Is<RowReply> auto& m, auto f) { f("tag", m.tag); }

// Comes before the Push of the same step, and counts only if that does. It has a part for every
// table that the step used, even if this shard has none of the ids. The payload has all ids, and
// then all gradients.
struct RowGradients {
  uint64_t incarnation = 0;
  int64_t step = 0;
  float share = 0;
  bool bf16 = false;
  std::vector<TablePart> parts;
  Payload payload;
};
void Fields(Is<RowGradients> auto& m, auto f) {
  f("ticket", m.incarnation);
  f("step", m.step);
  f("share", m.share);
  f("bf16", m.bf16);
  f("parts", m.parts);
}

// Asks for one RowData of a series: of a snapshot, of a checkpoint or of a copy.
struct RowFetch {
  uint64_t tag = 0;
  int64_t index = 0;
  std::vector<TableMark> since;  // by table, if only rows that have changed since then are wanted
};
void Fields(Is<RowFetch> auto& m, auto f) {
  f("tag", m.tag);
  f("index", m.index);
  f("since", m.since);
}

// Whole rows, each as a RowHead with its values and its optimizer's state.
struct RowData {
  // Those of the RowFetch. Rows for a copy have no RowFetch, and their tag is the sender's term.
  uint64_t tag = 0;
  int64_t index = 0;
  bool replaces = false;         // the receiver first drops all rows of its copy
  std::vector<TableMark> marks;  // by table; only the last RowData of a series has them
  std::vector<TablePart> parts;
  Payload payload;

  bool last() const { return !marks.empty(); }
};
void Fields(Is<RowData> auto& m, auto f) {
  f("tag", m.tag);
  f("index", m.index);
  f("replaces", m.replaces);
  f("marks", m.marks);
  f("parts", m.parts);
}

// What the shard that keeps a copy answers to the Hello of the rows' owner. Its answer to each
// RowData has only `full`.
struct CopyState {
  uint64_t term = 0;             // of the owner that last wrote to the copy
  std::vector<TableMark> marks;  // up to which it has every change; none if it is incomplete
  bool full = false;             // its memory has no room for new rows
};
void Fields(Is<CopyState> auto& m, auto f) {
  f("term", m.term);
  f("marks", m.marks);
  f("full", m.full);
}

// One table on one shard. The last four count rows since the shard's process got them.
struct TableCounts {
  int64_t rows = 0;
  int64_t bytes = 0;
  int64_t lookups = 0;
  int64_t updates = 0;
  int64_t evictions = 0;
  int64_t refusals = 0;  // of new rows, for lack of memory
  bool operator==(const TableCounts&) const = default;
};
void Fields(Is<TableCounts> auto& m, auto f) {
  f("rows", m.rows);
  f("bytes", m.bytes);
  f("lookups", m.lookups);
  f("updates", m.updates);
  f("evictions", m.evictions);
  f("refusals", m.refusals);
}

}  // namespace weir
