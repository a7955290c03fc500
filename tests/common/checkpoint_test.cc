#include "common/checkpoint/checkpoint_store.h"
#include "tests/support/simulated_jobs.h"

namespace weir {
namespace {

std::string Block(uint64_t id, size_t block, size_t size) {
  const std::vector<float> values = RandomFloats(size, 16 * id + block);
  return {reinterpret_cast<const char*>(values.data()), size * sizeof(float)};
}

void Save(CheckpointStore& checkpoints, uint64_t id) {
  const Manifest manifest{
      .tensors = {{"a", {5}}, {"b", {2, 3}}}, .constants = {{"c", {1, 2}}}, .samples = 9};
  checkpoints.Begin();
  checkpoints.Append({1, ArrayKind::kWeights, 0, MakePayload(Block(id, 1, 6))});
  checkpoints.Append({0, ArrayKind::kWeights, 0, MakePayload(Block(id, 0, 5))});
  checkpoints.Commit({.id = id, .arrays = {ArrayKind::kWeights}, .manifest = manifest});
}

// Returns the id of the checkpoint that a job would resume from, or 0. Also checks its content.
uint64_t Newest(const std::shared_ptr<MemoryDisk>& disk) {
  const NewestCheckpoint newest = Must(FindNewest(disk, /*verify=*/true));
  if (!newest.reader) return 0;
  const uint64_t id = newest.reader->info().id;
  REQUIRE(Must(newest.reader->Read(1, ArrayKind::kWeights)) == Block(id, 1, 6));
  REQUIRE(newest.reader->info().manifest.constants.at("c") == std::vector<float>{1, 2});
  return id;
}

TEST_CASE("a kill or a power loss at any point of a save leaves a checkpoint that loads",
          "[checkpoint]") {
  std::mt19937_64 random(1);
  bool finished = false;
  for (int changes = 0; !finished; ++changes) {
    for (int trial = 0; trial < 50; ++trial) {
      const auto disk = std::make_shared<MemoryDisk>();
      CheckpointStore checkpoints(disk, /*keep=*/1, RunNow);
      Save(checkpoints, 1);
      disk->changes_left = changes;
      Save(checkpoints, 2);
      finished = disk->changes_left > 0;
      trial == 0 ? void(disk->changes_left = -1) : disk->LosePower(random);
      CAPTURE(changes, trial);
      REQUIRE(Newest(disk) >= (checkpoints.Result(2).value().ok() ? 2 : 1));
      REQUIRE(Must(FindNewest(disk, /*verify=*/true)).damaged.empty());
      Save(checkpoints, 3);
      REQUIRE(Newest(disk) == 3);
    }
  }
}

TEST_CASE("any flipped bit or missing end is found, and the checkpoint before is used",
          "[checkpoint]") {
  const auto disk = std::make_shared<MemoryDisk>();
  CheckpointStore checkpoints(disk, 2, RunNow);
  for (const uint64_t id : {1, 2, 3}) Save(checkpoints, id);
  REQUIRE(Must(disk->List()) == std::vector<std::string>{"00000002.ckpt", "00000003.ckpt"});
  std::string& file = disk->bytes("00000003.ckpt");
  const std::string whole = file;
  for (size_t at = 0; at < whole.size(); ++at) {
    CAPTURE(at);
    file = whole.substr(0, at);
    REQUIRE(Newest(disk) == 2);
    file = whole;
    file[at] = static_cast<char>(file[at] ^ 1 << at % 8);
    REQUIRE(Newest(disk) == 2);
  }
}

TEST_CASE("a checkpoint from a later version is not taken for damage", "[checkpoint]") {
  const auto disk = std::make_shared<MemoryDisk>();
  CheckpointStore checkpoints(disk, 2, RunNow);
  for (const uint64_t id : {1, 2}) Save(checkpoints, id);
  disk->bytes("00000002.ckpt").replace(8, 8, std::string("\x03\0\0\0\xfc\xff\xff\xff", 8));
  CHECK(Reason(FindNewest(disk, /*verify=*/false).status()) ==
        "disk/00000002.ckpt: its format, 3, is from a later version of Weir");
}

// A checkpoint's optimizer state is used only by a job with the same text, so it must never change.
TEST_CASE("the optimizer is named in a checkpoint as it was in the first release", "[checkpoint]") {
  const auto kind = [](const std::string& optimizer) {
    return OptimizerKind(SmallJob({"training.optimizer=" + optimizer}));
  };
  CHECK(kind("{type: sgd}") == "sgd on the worker");
  CHECK(kind("{type: sgd, momentum: 0.3, placement: shard}") == "sgd with momentum on the shard");
  CHECK(kind("{type: adagrad, placement: worker}") == "adagrad on the worker");
  CHECK(kind("{type: rmsprop, placement: worker}") == "rmsprop on the worker");
  CHECK(kind("{type: adam, placement: worker}") == "adam with momentum on the worker");
  CHECK(kind("{type: adamw, placement: worker}") == "adamw with momentum on the worker");
  CHECK(OptimizerKind({.scripted = true}) == "a script's optimizer");
}

Simulation::Disks StopAt(double time, const std::vector<std::string>& overrides) {
  Simulation simulation = Simulate(overrides, 500);
  simulation.At(time, [&] { simulation.coordinator().Stop("test"); });
  simulation.Run();
  CheckEnded(simulation);
  CHECK(simulation.coordinator().Summary(OkStatus()).state == "stopped");
  return simulation.disks;
}

TEST_CASE("a sync job ends with the same bits after a stop or a crash of everything",
          "[checkpoint]") {
  std::vector<std::string> overrides = {
      "checkpoint.every=5",
      GENERATE("compression.ratio=50", "compression.type=bf16", "compression.type=none"),
      GENERATE("training.optimizer={lr: 0.05, momentum: 0.9}", "training.optimizer={type: adamw}")};
  Simulation undisturbed = Simulate(overrides, 500);
  undisturbed.Run();
  Simulation::Disks disks;
  if (GENERATE(false, true)) {
    disks = StopAt(GENERATE(0.5, 13.2), overrides);
  } else {
    Simulation crashing = Simulate(overrides, 500);
    crashing.Run([&] { return crashing.network.now() > 18.5; });
    disks = crashing.disks;
  }
  overrides.emplace_back(GENERATE("cluster.servers=2", "cluster.servers=3"));
  std::swap(disks.workers[0], disks.workers[3]);  // they call in another order
  Simulation resumed = Simulate(overrides, 500, 2, disks);
  resumed.Run();
  CheckEnded(resumed);
  CHECK(Uses(resumed)[0] == 0);
  CHECK((resumed.Weights() == undisturbed.Weights()));
}

TEST_CASE("a job resumes with other workers, mode and optimizer, and repeats no sample",
          "[checkpoint]") {
  const Simulation::Disks disks =
      StopAt(9, {std::string("consistency.mode=") + GENERATE("sync", "ssp", "async")});
  const int64_t position =
      Must(FindNewest(disks.output, /*verify=*/false)).reader.value().info().position;
  Simulation resumed =
      Simulate({GENERATE("cluster.workers=1", "cluster.workers=7", "consistency.mode=async",
                         "training.optimizer={type: adam, placement: shard}")},
               500, 2, disks);
  resumed.Run();
  CheckEnded(resumed);
  std::vector<int> expected(1000, 1);
  std::fill_n(expected.begin(), position, 0);
  CHECK(position > 200);
  CHECK((Uses(resumed) == expected));
}

TEST_CASE("checkpoints do not pause the workers", "[checkpoint]") {
  Simulation simulation = Simulate({"checkpoint.every=2"}, 500);
  simulation.Run();
  CHECK(simulation.Said("wrote disk/00000005.ckpt"));
  CHECK(simulation.workers[0].waited <
        0.05 * static_cast<double>(simulation.workers[0].began.size()));
}

TEST_CASE("a damaged newest checkpoint is named and passed over; with no other, nothing starts",
          "[checkpoint]") {
  const Simulation::Disks disks = StopAt(9, {"checkpoint.every=4"});
  const std::vector<std::string> names = Must(CheckpointNames(*disks.output));
  const bool all = GENERATE(false, true);
  for (size_t i = 0; i < (all ? names.size() : 1); ++i) disks.output->bytes(names[i])[100] ^= 1;
  Simulation resumed = Simulate({}, 500, 2, disks);
  resumed.Run();
  if (all) {
    CHECK(Says(resumed.server(0).outcome,
               "no checkpoint can be read: disk/" + names[0] + " is damaged"));
    CHECK(Must(CheckpointNames(*disks.output)) == names);
  } else {
    CheckEnded(resumed);
    CHECK(resumed.Said("does not match its checksum; falling back to " + names[1]));
  }
}

TEST_CASE("a full disk is reported, fails a stop, and does not end training", "[checkpoint]") {
  Simulation simulation = Simulate({"checkpoint.every=4"}, 500);
  simulation.disks.output->full = simulation.disks.workers[1]->full = true;
  simulation.At(12, [&] { simulation.coordinator().Stop("test"); });
  simulation.Run();
  CheckEnded(simulation);
  CHECK(simulation.Said("no checkpoint was written: cannot write disk/partial.tmp: No space left"));
  CHECK(simulation.Said("this worker's state was not saved"));
  CHECK(Says(simulation.coordinator().TakeStopFailure(), "the job goes on"));
  CHECK(std::ranges::count(Uses(simulation), 1) == 1000);
}

TEST_CASE("a disk that hangs is reported", "[checkpoint]") {
  Simulation simulation = Simulate({"checkpoint.every=4", "cluster.step_timeout=5s"}, 500);
  simulation.after_server = [](sim::Server& server) { server.disk_tasks.clear(); };
  simulation.Run([&] { return simulation.network.now() > 20; });
  CHECK(simulation.Said("a checkpoint is overdue: the disk of runs/small has not answered for 5s"));
  CHECK(simulation.coordinator().status().steps > 15);
}

TEST_CASE("a replica that is older than the checkpoint is not recovered from", "[checkpoint]") {
  Simulation simulation = Simulate({"checkpoint.every=10", "cluster.workers=2"}, 500);
  simulation.At(3.5, [&] { simulation.workers[0].frozen = true; });
  simulation.At(60, [&] {
    simulation.Kill(simulation.workers[1]);
    for (const int shard : {0, 1}) {
      simulation.Kill(simulation.server(shard));
      simulation.StartServer(shard);
    }
    simulation.workers[0].frozen = false;
  });
  simulation.Run();
  CheckEnded(simulation);
  CHECK(simulation.Said("resuming from"));
  CHECK_FALSE(simulation.Said("has recovered"));
}

}  // namespace
}  // namespace weir
