// Jobs of scripts, in the simulation.
#include <cstring>

#include "common/job/load.h"
#include "common/params/blocks/element.h"
#include "tests/support/simulated_jobs.h"

namespace weir {
namespace {

constexpr int64_t kSamples = 101;

Simulation SimulateScripts(const std::string& mode, int workers, int lead, uint64_t seed = 1) {
  Job job =
      Must(ParseJob("cluster: {servers: 2, worker_timeout: 2s, step_timeout: 6s}", "scripts.yaml",
                    {"consistency.mode=" + mode, fmt::format("cluster.workers={}", workers)}));
  return {
      job,
      {.tensors = {{"a", {50}}, {"empty", {0, 3}}, {"b", {40}}}, .metadata = {{"format", "pt"}}},
      seed,
      std::nullopt,
      {.samples = kSamples, .batch_size = 4, .epochs = 2, .most_lead = lead, .vary = false}};
}

bool AllAre(const std::vector<int>& uses, int least, int most) {
  return uses.size() == 2 * kSamples &&
         std::ranges::all_of(uses, [&](int count) { return least <= count && count <= most; });
}

TEST_CASE("scripts use every sample once, however far their loaders read ahead", "[script]") {
  const std::string mode = GENERATE("sync", "ssp", "async");
  const int lead = GENERATE(0, 3, 40);
  CAPTURE(mode, lead);
  Simulation simulation = SimulateScripts(mode, 3, lead);
  simulation.workers[1].step_seconds = 2.5;
  simulation.Run();
  CheckEnded(simulation);
  CHECK(AllAre(Uses(simulation), 1, 1));
  CHECK(simulation.coordinator().Summary(OkStatus()).state == "finished");
  CHECK(simulation.coordinator().status().samples == 2 * kSamples);
}

TEST_CASE("scripts in sync take equally many steps, which are the job's", "[script]") {
  Simulation simulation = SimulateScripts("sync", 3, 2);
  simulation.Run();
  for (const sim::Worker& worker : simulation.workers) CHECK(worker.leases.size() == 18);
  CHECK(simulation.coordinator().status().steps == 18);
}

TEST_CASE("every script starts from one worker's weights, and only those that differ download",
          "[script]") {
  Simulation simulation =
      SimulateScripts("sync", 4, 0);  // workers 0 and 2 begin alike, as do 1 and 3
  std::set<const sim::Process*> downloaders;
  simulation.on_send = [&](sim::Process& from, Envelope& envelope) {
    for (const sim::Worker& worker : simulation.workers) {
      if (&worker == &from && std::holds_alternative<Fetch>(envelope.message))
        downloaders.insert(&from);
    }
    return 1;
  };
  const std::array firsts = {simulation.workers[0].tensors, simulation.workers[1].tensors};
  REQUIRE(firsts[0] != firsts[1]);
  std::set<std::vector<std::vector<float>>> seen;
  simulation.on_step = [&](sim::Worker& worker) {
    if (worker.leases.size() == 1) seen.insert(worker.tensors);
  };
  simulation.Run();
  REQUIRE(seen.size() == 1);
  CHECK(std::ranges::count(firsts, *seen.begin()) == 1);
  CHECK(downloaders.size() == 2);
}

TEST_CASE("others take the batches of a script that dies or stalls in its last step", "[script]") {
  const std::string mode = GENERATE("sync", "ssp", "async");
  const bool dies = GENERATE(true, false);
  CAPTURE(mode, dies);
  Simulation simulation = SimulateScripts(mode, 3, 0);
  sim::Worker* victim = nullptr;
  simulation.on_step = [&](sim::Worker& worker) {
    const Lease batch = worker.leases.back();
    if (victim != nullptr || batch.begin + batch.count != 2 * kSamples) return;
    (victim = &worker)->step_seconds = 100;
    worker.leases.pop_back();  // it does not count
    if (dies) simulation.At(simulation.network.now() + 3, [&] { simulation.Kill(*victim); });
  };
  simulation.Run();
  CheckEnded(simulation);
  CHECK(AllAre(Uses(simulation), 1, 2));
  CHECK_FALSE(simulation.Said("unused"));
}

TEST_CASE("scripts that are all busy outlast every deadline", "[script]") {
  Simulation simulation = SimulateScripts("sync", 2, 0);
  simulation.on_step = [](sim::Worker& worker) {
    worker.step_seconds = worker.leases.size() == 3 ? 2000 : 1;
  };
  simulation.Run();
  CheckEnded(simulation);
  CHECK(AllAre(Uses(simulation), 1, 1));
}

TEST_CASE("a script that never closes stops the job at a deadline, and is named", "[script]") {
  Simulation simulation = SimulateScripts("sync", 2, 0);
  simulation.on_step = [](sim::Worker& worker) {
    if (worker.index == 1 && worker.leases.size() == 3) worker.step_seconds = 2000;
  };
  simulation.Run();
  const JobStatus summary = simulation.coordinator().Summary(OkStatus());
  CHECK(summary.state == "stopped");
  CHECK(Says(Failed("{}", summary.stop_reason), "for worker 1 on here to close"));
  Must(simulation.workers[0].outcome.value());
}

TEST_CASE("the leader stays through the loss of shard 0, and is replaced when it dies",
          "[script]") {
  Simulation simulation = SimulateScripts("sync", 3, 0);
  const auto run_for = [&](double seconds) {
    simulation.Run(
        [&, end = simulation.network.now() + seconds] { return simulation.network.now() > end; });
  };
  const auto leaders = [&] {
    std::vector<sim::Worker*> found;
    for (sim::Worker& worker : simulation.workers) {
      if (worker.alive && worker.client->membership().leader == worker.id) found.push_back(&worker);
    }
    return found;
  };
  run_for(3);
  const std::vector<sim::Worker*> first = leaders();
  const std::vector<uint64_t> ranks = first.at(0)->client->membership().workers;
  REQUIRE(first.size() == 1);
  simulation.Kill(simulation.server(0));
  simulation.StartServer(0);
  run_for(5);
  CHECK(leaders() == first);
  CHECK(first[0]->client->membership().workers == ranks);
  simulation.Kill(*first[0]);
  run_for(3);
  CHECK(leaders().size() == 1);
}

// Worker 0 sets every weight to this after its last step.
constexpr float kOffered = 0.375F;

void OfferWeights(sim::Worker& worker) {
  for (std::vector<float>& tensor : worker.tensors) std::ranges::fill(tensor, kOffered);
  Replica& replica = worker.client->replica();
  replica.offered().Copy(replica.store(), std::vector<bool>(worker.tensors.size(), true));
  worker.client->SetClosingNotes({}, WeightsOffer{.whole = true});
}

TEST_CASE("offered weights become the whole model or, with a warning, none of it", "[script]") {
  const int seed = GENERATE(range(0, 240));
  CAPTURE(seed);
  Simulation simulation = SimulateScripts(seed % 2 == 0 ? "sync" : "async", 2, 0, seed);
  simulation.network.most_delay = 0.1;
  sim::Worker& source = simulation.workers[0];
  source.loop.value().before_close = [&] { OfferWeights(source); };

  // One process is killed at some moment after the shards were told to fetch the weights.
  const int victim = seed / 2 % 4;
  bool planned = false;
  simulation.on_send = [&](sim::Process& /*from*/, Envelope& envelope) {
    if (!std::holds_alternative<Replacement>(envelope.message) || std::exchange(planned, true))
      return 1;
    simulation.At(simulation.network.now() + simulation.network.Uniform(0, 0.8), [&] {
      if (!simulation.server(0).alive) return;
      if (victim >= 2) return simulation.Kill(simulation.workers[victim - 2]);
      simulation.Kill(simulation.server(victim));
      simulation.StartServer(victim);
    });
    return 1;
  };
  simulation.Run();

  CheckEnded(simulation);
  const std::vector<float> model = simulation.Weights();
  const bool dropped = simulation.Said("are not in the model, because it is gone");
  CHECK(std::ranges::count(model, kOffered) == (dropped ? 0 : std::ssize(model)));
  CHECK((victim == 2 || !dropped));
}

TEST_CASE("a shard that lacks script_control is sent no replacement, and the job says so",
          "[script]") {
  Simulation simulation = SimulateScripts("sync", 2, 0);
  sim::Worker& source = simulation.workers[0];
  source.loop.value().before_close = [&] { OfferWeights(source); };
  simulation.on_send = [](sim::Process& /*from*/, Envelope& envelope) {
    CHECK_FALSE(std::holds_alternative<Replacement>(envelope.message));
    auto* hello = std::get_if<Hello>(&envelope.message);
    if (hello != nullptr && hello->from_shard) hello->features.supported.clear();
    return 1;
  };
  simulation.Run();
  CheckEnded(simulation);
  CHECK(simulation.Said("because a shard runs an older Weir"));
}

TEST_CASE("a request to finish and the logged values outlast shard 0", "[script]") {
  Simulation simulation = SimulateScripts(GENERATE("sync", "ssp", "async"), 3, 0);
  simulation.on_step = [&](sim::Worker& worker) {
    if (worker.index != 1 || worker.leases.size() != 4) return;
    worker.client->Finish("enough");
    simulation.Kill(simulation.server(0));
    simulation.StartServer(0);
  };
  simulation.Run();
  CheckEnded(simulation);
  const JobStatus summary = simulation.coordinator().Summary(OkStatus());
  CHECK(summary.stop_cause == Cause::kScriptFinished);
  CHECK(summary.stop_reason == "enough");
  CHECK(summary.steps < 10);
  for (const sim::Worker& worker : simulation.workers)
    CHECK(worker.client->news().logged.contains("machine"));
}

template <typename T>
std::vector<T> Convert(const std::vector<float>& values, const char* type, bool exact) {
  const std::string bytes =
      ToElements({reinterpret_cast<const char*>(values.data()), 4 * values.size()}, type, exact);
  std::vector<T> elements(bytes.size() / sizeof(T));
  std::memcpy(elements.data(), bytes.data(), bytes.size());
  return elements;
}

TEST_CASE("float32 becomes each type's nearest element, and limbs carry", "[script]") {
  CHECK(Convert<uint16_t>({1, -2, 65504, 65520, 0x1p-24F, 0x1p-25F, 0x1.002p0F, 0x1.006p0F}, "F16",
                          false) ==
        std::vector<uint16_t>{0x3c00, 0xc000, 0x7bff, 0x7c00, 1, 0, 0x3c00, 0x3c02});
  CHECK(Convert<uint16_t>({0x1.01p0F, 0x1.03p0F}, "BF16", false) ==
        std::vector<uint16_t>{0x3f80, 0x3f82});
  CHECK(Convert<double>({0.1F}, "F64", false) == std::vector<double>{0.1F});
  CHECK(Convert<int32_t>({65535, 65535, -1, 2}, "I32", true) == std::vector<int32_t>{-1, 131071});
  CHECK(Convert<uint8_t>({0, 1, 2, -1}, "BOOL", true) == std::vector<uint8_t>{0, 1, 1, 0});
}

}  // namespace
}  // namespace weir
