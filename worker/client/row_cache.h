#pragma once

#include <map>

#include "common/protocol/outbox.h"
#include "common/protocol/row_payloads.h"
#include "worker/client/id_numbers.h"

namespace weir {

// The rows that a worker has asked for in one step. Each id is asked for once, however often the
// step looks it up.
class RowCache {
 public:
  // `tables` must outlive the cache.
  explicit RowCache(std::span<const TableSpec> tables) : specs_(tables), tables_(tables.size()) {}

  // Adds the ids that it lacks, and returns the slot of each id for Read.
  std::span<const uint32_t> Want(uint32_t table, std::span<const int64_t> ids);
  // Sends each shard at most one request, for all ids that were added since the last call. `header`
  // has everything but the ids. Its tag is raised for each request.
  void Ask(RowRequest& header, int shards, Outbox& outbox);
  // Ignores a reply to a request that is not one of its own. Fails for one of the wrong size.
  Status OnReply(const RowReply& reply);
  size_t unanswered() const { return requests_.size(); }

  // Copies rows whose requests have been answered. Each starts `stride` values after the last.
  void Read(uint32_t table, std::span<const uint32_t> slots, float* out, size_t stride) const;
  const IdNumbers& slots(uint32_t table) const { return tables_[table].slots; }

  // The size of its ids and values.
  size_t bytes() const { return bytes_; }
  void Clear();

 private:
  static constexpr uint32_t kRowsAhead = 16;  // how far the loops prefetch

  struct Table {
    IdNumbers slots;
    uint32_t asked = 0;         // the ids of this many slots
    std::vector<float> values;  // by slot
  };
  struct Request {
    bool bf16 = false;
    std::vector<TablePart> parts;
    std::vector<uint32_t> slots;
  };

  std::span<const TableSpec> specs_;
  std::vector<Table> tables_;
  std::map<uint64_t, Request> requests_;  // by tag
  size_t bytes_ = 0;
};

}  // namespace weir
