// Jobs of scripts with a table, in the simulation.
#include "common/job/load.h"
#include "tests/sim/table_audit.h"
#include "tests/support/simulated_jobs.h"

namespace weir {
namespace {

Simulation WithTable(const std::vector<std::string>& overrides,
                     std::optional<Simulation::Disks> disks = std::nullopt, int64_t max_rows = 0) {
  Manifest manifest{.tensors = {{"w", {64}}}, .metadata = {{"format", "pt"}}};
  sim::AddSampleTable(manifest, max_rows);
  return {Must(ParseJob("cluster: {servers: 2, workers: 2, worker_timeout: 2s}", "tables.yaml",
                        overrides)),
          manifest,
          1,
          std::move(disks),
          {.samples = 1600, .batch_size = 20, .epochs = 1, .most_lead = 1, .vary = false}};
}

void FinishWithAllRows(Simulation& simulation) {
  simulation.Run();
  INFO(simulation.log);
  CheckEnded(simulation);
  CHECK_NOTHROW(sim::CheckRowsAtEnd(simulation));
}

std::vector<std::string> RowFilesOn(Disk& disk) {
  std::vector<std::string> names = Must(disk.List());
  std::erase_if(names, std::not_fn(IsRowFile));
  return names;
}

TEST_CASE("prefetched rows keep the staleness bound, and cost one request for each shard and step",
          "[tables]") {
  const int staleness = GENERATE(0, 2);
  Simulation simulation = WithTable(
      {staleness == 0 ? "consistency.mode=sync" : "consistency={mode: ssp, staleness: 2}"});
  if (GENERATE(false, true)) simulation.UseRelays(1, 1);
  simulation.workers[1].step_seconds = 3;
  sim::Worker& fast = simulation.workers[0];
  size_t requests = 0;
  simulation.on_send = [&](sim::Process& from, Envelope& envelope) {
    requests += &from == &fast && std::holds_alternative<RowRequest>(envelope.message) ? 1 : 0;
    return 1;
  };
  FinishWithAllRows(simulation);
  const std::vector<float>& seen = fast.loop.value().shared_row;
  // Each whole step adds 1 to the shared row.
  for (int step = 0; step < 30; ++step) {
    CHECK(seen.at(step) >= step - staleness);
    CHECK(seen.at(step) <= step);
  }
  CHECK(requests <= 2 * seen.size());
}

TEST_CASE("a restarted shard refills from the copy, and the job does not go back", "[tables]") {
  const int shards = GENERATE(2, 3);
  Simulation simulation = WithTable({fmt::format("cluster.servers={}", shards),
                                     GENERATE("consistency.mode=sync", "consistency.mode=async")});
  for (int kill = 0; kill < 4; ++kill) {
    simulation.At(5.003 + 9 * kill, [&, kill] {
      simulation.Kill(simulation.server(kill % shards));
      simulation.StartServer(kill % shards);
    });
  }
  FinishWithAllRows(simulation);
  CHECK(simulation.events.count("recovery") == 4);
  CHECK(simulation.events.count("resume") == 0);
}

TEST_CASE("no push is acknowledged before the copy has its rows", "[tables]") {
  Simulation simulation = WithTable({});
  int64_t acked = 0;
  simulation.on_send = [&](sim::Process& from, Envelope& envelope) {
    const auto* update = std::get_if<Update>(&envelope.message);
    if (update != nullptr && &from == &simulation.server(0) && update->acked > acked) {
      acked = update->acked;
      CHECK((sim::RowsOf(simulation.server(1).node->shard().tables().holder()->store()) ==
             sim::RowsOf(simulation.server(0).node->shard().tables().store())));
    }
    return 1;
  };
  simulation.Run([&] { return acked == 10; });
}

TEST_CASE("without a copy, the rows and the other weights return to the checkpoint together",
          "[tables]") {
  Simulation simulation = WithTable({GENERATE("tables.copies=1", "cluster.servers=1"),
                                     GENERATE("checkpoint.every=1h", "checkpoint.every=5")});
  simulation.At(18.5, [&] {
    const int last = simulation.job.cluster.shards - 1;
    simulation.Kill(simulation.server(last));
    simulation.StartServer(last);
  });
  FinishWithAllRows(simulation);
  CHECK(simulation.events.count("resume") == 1);
}

TEST_CASE("checkpoints add only changed rows, keep the files that they need, and resume elsewhere",
          "[tables]") {
  const int64_t max_rows = GENERATE(0, 300);
  Simulation first = WithTable({"checkpoint={every: 3, keep: 2}"}, std::nullopt, max_rows);
  size_t longest_chain = 0;
  size_t most_files = 0;
  first.Run([&] {
    const auto newest = Must(FindNewest(first.disks.output, /*verify=*/true));
    REQUIRE(newest.damaged.empty());
    if (!newest.reader) return false;
    const std::vector<RowFile>& files = newest.reader->info().tables.files;
    longest_chain = std::max(longest_chain, files.size());
    most_files = std::max(most_files, RowFilesOn(*first.disks.output).size());
    return first.network.now() > 25 && files.size() > 1;
  });
  CHECK(most_files <= longest_chain + 2);
  const sim::RowValues saved = sim::RowsInCheckpoint(first.disks.output);
  CHECK(saved.size() > (max_rows > 0 ? 200 : 800));
  CHECK((max_rows == 0 || saved.size() <= 300));

  Simulation resumed =
      WithTable({GENERATE("cluster.servers=1", "cluster.servers=3")}, first.disks, max_rows);
  resumed.Run([&] { return !resumed.workers[0].leases.empty(); });
  CHECK((sim::RowsOnShards(resumed) == saved));
}

TEST_CASE("a damaged or missing row file makes its checkpoints count as damaged", "[tables]") {
  Simulation simulation = WithTable({"checkpoint.keep=1"});
  FinishWithAllRows(simulation);
  MemoryDisk& disk = *simulation.disks.output;
  const std::string name = RowFilesOn(disk).at(0);
  std::string bytes = Must(disk.Read(name, 0, SIZE_MAX));
  disk.Remove(name);
  const int damage = GENERATE(0, 1, 2);
  if (damage == 1) bytes.pop_back();
  if (damage == 2) bytes[bytes.size() / 2] ^= 1;
  if (damage > 0) Must(disk.Append(name, bytes));
  const NewestCheckpoint newest = Must(FindNewest(simulation.disks.output, /*verify=*/true));
  CHECK_FALSE(newest.reader);
  CHECK(newest.damage_reasons.at(0).find(name) != std::string::npos);
}

TEST_CASE("a job with tables names a shard that lacks them", "[tables]") {
  Simulation simulation = WithTable({});
  simulation.on_send = [&](sim::Process& from, Envelope& envelope) {
    auto* hello = std::get_if<Hello>(&envelope.message);
    if (hello != nullptr && &from == &simulation.server(1))
      hello->features.supported.erase(kTables);
    return 1;
  };
  simulation.Run([&] { return simulation.server(0).outcome.has_value(); });
  CHECK(Says(simulation.server(0).outcome, "the feature 'tables', which shard 1"));
}

}  // namespace
}  // namespace weir
