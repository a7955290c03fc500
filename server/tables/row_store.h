#pragma once

#include "common/base/thread_pool.h"
#include "server/tables/row_scan.h"

namespace weir {

// A worker's RowGradients, checked and as float32.
struct PushedRows {
  // Fails for a message that is malformed, or that has a value which is not finite.
  static StatusOr<PushedRows> Read(const RowGradients& message, std::span<const TableSpec> tables);

  RowGradients message;
  std::span<const int64_t> ids;  // in its payload
  std::vector<float> widened;    // the gradients, if they came as bfloat16
};

// One shard's rows of all tables, and the arithmetic on them, which runs on all of its threads. It
// knows nothing of workers or of consistency. A store also serves as the copy of another's rows.
class RowStore {
 public:
  // `pool` must outlive the store.
  RowStore(std::vector<TableSpec> specs, int shards, ThreadPool& pool);
  RowStore(const RowStore&) = delete;

  // Fails for a request that is malformed.
  Status Check(const RowRequest& request) const;
  // The request must have passed Check.
  RowReply LookUp(const RowRequest& request);

  struct StepOptions {
    bool may_grow = true;
    RowScan* snapshot = nullptr;              // gets the rows that it needs before they change
    std::vector<RowData>* changes = nullptr;  // gets the changed rows, as a series
  };
  // Sums the pushes in order, each weighted by its share, and runs the optimizer once for each row.
  // The result does not depend on the number of threads. Fails if a row is no longer finite.
  Status Step(std::span<const PushedRows> pushes, const StepOptions& options);

  // Takes over rows from another store or from a checkpoint.
  Status Put(const RowData& data);
  void Clear();

  std::span<const TableSpec> specs() const { return specs_; }
  std::span<const RowTable> tables() const { return tables_; }
  int64_t bytes() const;
  const std::vector<TableCounts>& counts() const { return counts_; }

 private:
  // Some maps of one table.
  struct Task {
    uint32_t table;
    RowTable::Work work;
    RowDataWriter kept;  // for the snapshot
  };

  std::vector<Task> PlanStep(std::span<const PushedRows> pushes, bool may_grow);
  void WriteChanges(std::span<const Task> tasks, std::vector<RowData>& changes) const;
  void Evict(uint32_t table, RowScan* snapshot);
  void Measure(uint32_t table);
  // Uses the pool only if there are enough `ids` to pay for waking its threads.
  void ForEach(size_t count, size_t ids, ThreadPool::Task task);

  std::vector<TableSpec> specs_;
  int shards_;
  ThreadPool& pool_;
  SlabMemory memory_;
  std::vector<RowTable> tables_;
  std::vector<TableCounts> counts_;
  std::vector<std::vector<TableGradients>> gradients_;  // by table, during a step
  std::vector<RowTable::Scratch> scratch_;              // by thread
};

}  // namespace weir
