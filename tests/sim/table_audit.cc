#include "tests/sim/table_audit.h"

#include "tests/support/fixtures.h"

namespace weir::sim {
namespace {

void Put(const RowHead& row, const TableSpec& table, RowValues& rows) {
  rows[+row.id].assign(row.values(), row.values() + table.width + table.state_floats());
}

const ShardTables& TablesOf(Simulation& simulation, int shard) {
  return simulation.server(shard % simulation.job.cluster.shards).node->shard().tables();
}

// A shard may have been replaced since it gave its rows to the last checkpoint.
bool EveryShardHasRows(Simulation& simulation) {
  for (int shard = 0; shard < simulation.job.cluster.shards; ++shard) {
    if (const ShardTables& tables = TablesOf(simulation, shard); !tables.any() || !tables.loaded())
      return false;
  }
  return true;
}

void CheckShardsHave(const RowValues& rows, Simulation& simulation) {
  if (rows != RowsOnShards(simulation))
    throw std::runtime_error("the last checkpoint's rows are not the shards'");
  for (int shard = 0; shard < simulation.job.cluster.shards; ++shard) {
    const CopyHolder* holder = TablesOf(simulation, shard + 1).holder();
    if (holder != nullptr && holder->complete() &&
        RowsOf(holder->store()) != RowsOf(TablesOf(simulation, shard).store()))
      throw std::runtime_error(fmt::format("the copy of shard {}'s rows differs", shard));
  }
}

}  // namespace

void AddSampleTable(Manifest& manifest, int64_t max_rows) {
  AddTable({.name = "samples", .width = 1, .max_rows = max_rows}, manifest.metadata);
}

RowValues RowsOf(const RowStore& store) {
  RowValues rows;
  for (uint32_t number = 0; number < RowTable::kMaps; ++number) {
    const RowMap& map = store.tables()[0].map(number);
    for (uint32_t index = 0; index < map.end(); ++index) {
      if (map[index].stamp != 0) Put(map[index], store.specs()[0], rows);
    }
  }
  return rows;
}

RowValues RowsOnShards(Simulation& simulation) {
  RowValues rows;
  for (int shard = 0; shard < simulation.job.cluster.shards; ++shard)
    rows.merge(RowsOf(TablesOf(simulation, shard).store()));
  return rows;
}

RowValues RowsInCheckpoint(const std::shared_ptr<Disk>& disk) {
  const RowReader reader = Must(Must(FindNewest(disk, /*verify=*/true)).reader.value().OpenRows());
  RowValues rows;
  for (size_t record = 0; record < reader.records(); ++record)
    Must(reader.Read(record, [&](const RowHead& row) { Put(row, reader.tables()[0], rows); }));
  return rows;
}

void CheckRowsAtEnd(Simulation& simulation) {
  const RowValues rows = RowsInCheckpoint(simulation.disks.output);
  if (EveryShardHasRows(simulation)) CheckShardsHave(rows, simulation);
  std::vector<float> taken(simulation.coordinator().status().total_samples);
  for (const Worker& worker : simulation.workers) {
    for (const Lease& batch : worker.leases) {
      for (int64_t i = 0; i < batch.count; ++i) ++taken.at(batch.begin + i);
    }
  }
  const bool may_lack = simulation.causes.contains(Cause::kSamplesUnused) ||
                        Must(ReadTables(simulation.manifest.metadata))[0].max_rows > 0;
  for (int64_t sample = 0; sample < std::ssize(taken); ++sample) {
    const float value = rows.contains(sample) ? rows.at(sample)[0] : 0;
    if (value > taken[sample] || (value == 0 && !may_lack))
      throw std::runtime_error(fmt::format("the row of sample {} has {}", sample, value));
  }
}

}  // namespace weir::sim
