#pragma once

#include "worker/client/job_connection.h"
#include "worker/client/participation.h"
#include "worker/client/row_cache.h"

namespace weir {

// Ids of one table. They may repeat.
struct TableIds {
  uint32_t table = 0;
  std::span<const int64_t> ids;
};

// The gradients of the rows that one look-up returned.
struct LookUpGradient {
  TableIds rows;
  const float* values = nullptr;
  float rate = 0;
};

// A worker's side of the job's tables, with no I/O. It gets the rows of this step and of the next
// from the shards, and encodes their gradients.
class TableClient {
 public:
  // All references must outlive the client.
  TableClient(const Job& job, std::vector<TableSpec> tables, const JobConnection& connection,
              const Participation& participation, Outbox& outbox);
  TableClient(const TableClient&) = delete;

  const std::vector<TableSpec>& specs() const { return specs_; }

  // Asks for these rows without waiting. With `next_step` they are for the step after the coming
  // push, and the shards answer once the consistency mode allows that step. It does nothing if the
  // worker cannot ask now, or if the rows are too many.
  void Prefetch(std::span<const TableIds> wanted, bool next_step);

  // Writes the rows to `out` and returns true if it has them all. Otherwise it asks for them if it
  // can; call it again after each of the client's messages. Fails as bad input for too many ids.
  StatusOr<bool> TryRead(const TableIds& wanted, float* out);
  // Whether every shard has a link on which it answers.
  bool linked() const;

  Status OnReply(const RowReply& reply);
  // Call when a shard's link is lost, or the shard has started again.
  void ForgetRows();

  // Returns one message for each shard, with each id once, or none if there are no gradients. The
  // caller fills in the incarnation, the step and the share. Fails as bad input for too many rows,
  // and with OutOfRange if a sum is not finite.
  StatusOr<std::vector<RowGradients>> Encode(std::span<const LookUpGradient> gradients);

 private:
  // What the rows of a cache are for.
  struct Purpose {
    uint64_t incarnation = 0;
    int64_t step = 0;
    bool operator==(const Purpose&) const = default;
  };
  // The part of a step's gradients that one shard gets.
  struct Outgoing {
    std::vector<TablePart> parts;
    std::vector<int64_t> ids;
    std::vector<float> values;
  };

  void FollowStep();
  size_t BytesOf(const TableIds& wanted) const;
  void Ask(RowCache& cache, int64_t clock);
  void SumByShard(uint32_t table, std::span<const LookUpGradient> gradients);

  const Job& job_;
  std::vector<TableSpec> specs_;
  const JobConnection& connection_;
  const Participation& participation_;
  Outbox& outbox_;
  Purpose purpose_;  // of `current_`
  RowCache current_;
  RowCache next_;
  uint64_t last_tag_ = 0;

  // These are kept between calls only for their memory.
  std::vector<uint32_t> slots_;
  std::vector<Outgoing> outgoing_;
  absl::flat_hash_map<int64_t, std::pair<uint32_t, uint32_t>> places_;  // shard and offset, by id
};

}  // namespace weir
