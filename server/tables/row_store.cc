#include "server/tables/row_store.h"

#include <cmath>

#include "common/job/divergence.h"
#include "common/params/blocks/layout.h"

namespace weir {
namespace {

constexpr size_t kIdsPerTask = 2048;

const float* GradientsOf(const PushedRows& push) {
  return push.message.bf16 ? push.widened.data()
                           : reinterpret_cast<const float*>(push.ids.data() + push.ids.size());
}

}  // namespace

StatusOr<PushedRows> PushedRows::Read(const RowGradients& message,
                                      std::span<const TableSpec> tables) {
  WEIR_ASSIGN(const PartTotals totals, CountParts(message.parts, tables));
  const std::string_view bytes = Bytes(message.payload);
  const size_t id_bytes = totals.ids * sizeof(int64_t);
  const auto is_rate = [](float rate) { return rate >= 0 && std::isfinite(rate); };
  if (bytes.size() != id_bytes + totals.values * BytesPerValue(message.bf16) ||
      !(message.share > 0 && message.share <= 1) ||
      !std::ranges::all_of(message.parts, is_rate, &TablePart::rate))
    return Failed("its gradients for the tables are malformed");
  PushedRows push{message, IdsIn(message.payload, totals.ids)};
  if (message.bf16) {
    push.widened.resize(totals.values);
    UnpackValues(bytes.data() + id_bytes, /*bf16=*/true, push.widened);
  }
  if (!AllFinite({reinterpret_cast<const char*>(GradientsOf(push)), totals.values * sizeof(float)}))
    return Failed("its gradients for the tables are not finite");
  return push;
}

RowStore::RowStore(std::vector<TableSpec> specs, int shards, ThreadPool& pool)
    : specs_(std::move(specs)),
      shards_(shards),
      pool_(pool),
      gradients_(specs_.size()),
      scratch_(pool.size()) {
  Clear();
}

void RowStore::Clear() {
  tables_.clear();
  memory_.FreeAll();
  tables_.reserve(specs_.size());
  for (const TableSpec& spec : specs_) tables_.emplace_back(spec, memory_);
  counts_.assign(specs_.size(), {});
}

void RowStore::ForEach(size_t count, size_t ids, ThreadPool::Task task) {
  if (ids >= 2 * kIdsPerTask) return pool_.ForEach(count, task);
  // The pool also sets how denormals are treated, which must not depend on the size of the work.
  pool_.ForEach(1, [&](size_t /*index*/, size_t thread) {
    for (size_t i = 0; i < count; ++i) task(i, thread);
  });
}

Status RowStore::Check(const RowRequest& request) const {
  WEIR_ASSIGN(const PartTotals totals, CountParts(request.parts, specs_));
  return Bytes(request.payload).size() == totals.ids * sizeof(int64_t)
             ? OkStatus()
             : Failed("its request for rows is malformed");
}

RowReply RowStore::LookUp(const RowRequest& request) {
  struct Slice {
    uint32_t table;
    std::span<const int64_t> ids;
    size_t offset;  // in the reply
  };
  std::span<const int64_t> ids =
      IdsIn(request.payload, Bytes(request.payload).size() / sizeof(int64_t));
  const size_t total = ids.size();
  std::vector<Slice> slices;
  size_t bytes = 0;
  for (const TablePart& part : request.parts) {
    counts_[part.table].lookups += part.count;
    for (size_t left = part.count; left > 0;) {
      const size_t count = std::min(left, kIdsPerTask);
      slices.push_back({part.table, ids.first(count), bytes});
      bytes += count * specs_[part.table].width * BytesPerValue(request.bf16);
      ids = ids.subspan(count);
      left -= count;
    }
  }
  std::string reply(bytes, '\0');
  ForEach(slices.size(), total, [&](size_t i, size_t thread) {
    const Slice& slice = slices[i];
    tables_[slice.table].Read(slice.ids, request.bf16, &reply[slice.offset], scratch_[thread]);
  });
  return {request.tag, MakePayload(std::move(reply))};
}

// A table's learning rate is that of the first push that has used it.
std::vector<RowStore::Task> RowStore::PlanStep(std::span<const PushedRows> pushes, bool may_grow) {
  std::vector<float> rates(specs_.size());
  std::vector<size_t> sizes(specs_.size());
  for (std::vector<TableGradients>& each : gradients_) each.clear();
  for (const PushedRows& push : pushes) {
    std::span<const int64_t> ids = push.ids;
    const float* values = GradientsOf(push);
    for (const auto& [table, count, rate] : push.message.parts) {
      if (gradients_[table].empty()) rates[table] = rate;
      gradients_[table].push_back({ids.first(count), values, push.message.share});
      sizes[table] += count;
      ids = ids.subspan(count);
      values += count * specs_[table].width;
    }
  }
  std::vector<Task> tasks;
  for (uint32_t table = 0; table < specs_.size(); ++table) {
    if (gradients_[table].empty()) continue;
    tables_[table].BeginStep();
    const auto groups = static_cast<uint32_t>(
        std::min({sizes[table] / kIdsPerTask + 1, pool_.size(), size_t{RowTable::kMaps}}));
    for (uint32_t group = 0; group < groups; ++group)
      tasks.push_back({table, {gradients_[table], rates[table], may_grow, group, groups}});
  }
  return tasks;
}

Status RowStore::Step(std::span<const PushedRows> pushes, const StepOptions& options) {
  std::vector<Task> tasks = PlanStep(pushes, options.may_grow);
  size_t ids = 0;
  for (const PushedRows& push : pushes) ids += push.ids.size();
  RowScan* const snapshot = options.snapshot;
  ForEach(tasks.size(), ids, [&](size_t i, size_t thread) {
    Task& task = tasks[i];
    tables_[task.table].Train(task.work, scratch_[thread], [&](RowPlace place, const RowHead& row) {
      if (snapshot != nullptr && snapshot->Needs(task.table, place, row))
        task.kept.Add(task.table, row, specs_[task.table].row_bytes());
    });
  });
  for (Task& task : tasks) {
    if (!task.work.finite) {
      return Diverged(fmt::format("a row of table {} is not finite", specs_[task.table].name),
                      /*scripted=*/true);
    }
    counts_[task.table].updates += std::ssize(task.work.changed);
    counts_[task.table].refusals += task.work.refusals;
    if (snapshot != nullptr && !task.kept.empty()) snapshot->Keep(task.kept.Take());
  }
  if (options.changes != nullptr) WriteChanges(tasks, *options.changes);
  for (const Task& task : tasks) {
    if (task.work.group == 0) Evict(task.table, snapshot);
  }
  if (options.changes != nullptr) options.changes->back().marks = MarksOf(tables_);
  return OkStatus();
}

void RowStore::WriteChanges(std::span<const Task> tasks, std::vector<RowData>& changes) const {
  constexpr size_t kRowsAhead = 16;
  size_t left = 0;
  for (const Task& task : tasks) left += task.work.changed.size() * specs_[task.table].row_bytes();
  RowDataWriter writer;
  for (const Task& task : tasks) {
    const size_t row_bytes = specs_[task.table].row_bytes();
    const std::vector<const RowHead*>& rows = task.work.changed;
    for (size_t i = 0; i < rows.size(); ++i, left -= row_bytes) {
      if (i + kRowsAhead < rows.size()) __builtin_prefetch(rows[i + kRowsAhead]);
      if (writer.full()) changes.push_back(writer.Take());
      if (writer.empty()) writer.Reserve(std::min(left, kRowDataBytes + row_bytes));
      writer.Add(task.table, *rows[i], row_bytes);
    }
  }
  changes.push_back(writer.Take());
}

void RowStore::Evict(uint32_t table, RowScan* snapshot) {
  if (const TableSpec& spec = specs_[table]; spec.max_rows > 0) {
    RowDataWriter kept;
    counts_[table].evictions += tables_[table].EvictBeyond(
        spec.max_rows / shards_, [&](RowPlace place, const RowHead& row) {
          if (snapshot == nullptr || !snapshot->Needs(table, place, row)) return;
          kept.Add(table, row, spec.row_bytes());
          if (kept.full()) snapshot->Keep(kept.Take());
        });
    if (snapshot != nullptr && !kept.empty()) snapshot->Keep(kept.Take());
  }
  Measure(table);
}

void RowStore::Measure(uint32_t table) {
  counts_[table].rows = tables_[table].rows();
  counts_[table].bytes = tables_[table].bytes();
}

Status RowStore::Put(const RowData& data) {
  WEIR_ASSIGN(const std::vector<TableRows> parts, RowsIn(data, specs_));
  for (const TableRows& rows : parts) {
    WEIR_TRY(tables_[rows.table].Put(rows));
    Measure(rows.table);
  }
  for (uint32_t table = 0; table < data.marks.size(); ++table) {
    const bool evicts = data.marks[table].floor > tables_[table].mark().floor;
    tables_[table].Reach(data.marks[table]);
    if (evicts) Measure(table);
  }
  return OkStatus();
}

int64_t RowStore::bytes() const {
  int64_t bytes = 0;
  for (const TableCounts& counts : counts_) bytes += counts.bytes;
  return bytes;
}

}  // namespace weir
