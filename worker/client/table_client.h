#pragma once

#include "worker/client/job_connection.h"
#include "worker/client/participation.h"
#include "worker/client/row_cache.h"
#include "worker/client/row_sums.h"

namespace weir {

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

  // Writes the rows and returns true if it has them all. Otherwise it asks for them if it
  // can; call it again after each of the client's messages. Fails as bad input for too many ids.
  StatusOr<bool> TryRead(const IdsAndRows& wanted);
  // Whether every shard has a link on which it answers.
  bool linked() const;

  Status OnReply(const RowReply& reply);
  // Call when a shard's link is lost, or the shard has started again.
  void ForgetRows();

  void AddGradients(const IdsAndRows& gradients) {
    sums_.Add(gradients, current_.slots(gradients.table));
  }
  void DropGradients() { sums_.Clear(); }
  // Returns the gradients as one message for each shard, or none if there are no gradients. `rates`
  // is by table. The caller fills in the incarnation, the step and the share. Fails as bad input
  // for too many rows, and with OutOfRange if a sum is not finite. It drops the gradients in any
  // case.
  StatusOr<std::vector<RowGradients>> TakeGradients(std::span<const float> rates);

 private:
  // What the rows of a cache are for.
  struct Purpose {
    uint64_t incarnation = 0;
    int64_t step = 0;
    bool operator==(const Purpose&) const = default;
  };

  void FollowStep();
  size_t BytesOf(const TableIds& wanted) const;
  void Ask(RowCache& cache, int64_t clock);

  const Job& job_;
  std::vector<TableSpec> specs_;
  const JobConnection& connection_;
  const Participation& participation_;
  Outbox& outbox_;
  Purpose purpose_;  // of `current_`
  RowCache current_;
  RowCache next_;
  uint64_t last_tag_ = 0;
  RowSums sums_;
};

}  // namespace weir
