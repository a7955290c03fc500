// Workers and shards that join, leave and fail, one fault in each test. tests/sim/chaos_test.cc
// combines faults at random.
#include "server/shard/publisher.h"
#include "tests/support/simulated_jobs.h"

namespace weir {
namespace {

std::string AnyMode() {
  return std::string("consistency.mode=") + GENERATE("sync", "ssp", "async");
}

double LongestPause(const sim::Worker& worker) {
  double longest = 0;
  for (size_t i = 1; i < worker.began.size(); ++i)
    longest = std::max(longest, worker.began[i] - worker.pushed[i - 1]);
  return longest;
}

TEST_CASE("nobody pauses for a joiner's download, and every sample is still used once",
          "[membership]") {
  Simulation simulation = Simulate({AnyMode()}, 2000);
  simulation.At(30, [&] { simulation.StartWorker(4); });
  bool stalled = false;
  simulation.on_send = [&](sim::Process& from, const Envelope& envelope) {
    if (!std::holds_alternative<Fetch>(envelope.message) || from.index != 4 ||
        std::exchange(stalled, true))
      return 1;
    from.cut_off = true;
    simulation.At(38, [&] { from.cut_off = false; });
    return 1;
  };
  simulation.Run();
  CheckEnded(simulation);
  CHECK(stalled);
  CHECK(simulation.workers[4].leases.size() > 50);
  CHECK(LongestPause(simulation.workers[0]) < 0.1);
  CHECK(std::ranges::count(Uses(simulation), 1) == 4000);
}

TEST_CASE("a worker that is told to leave hands back its leases, and no sample is used twice",
          "[membership]") {
  Simulation simulation = Simulate({AnyMode()}, 1000);
  simulation.At(20.5, [&] { simulation.workers[1].told_to_leave = true; });
  simulation.Run();
  CheckEnded(simulation);
  CHECK(absl::IsCancelled(simulation.workers[1].outcome.value()));
  CHECK(LongestPause(simulation.workers[0]) < 0.1);
  CHECK(std::ranges::count(Uses(simulation), 1) == 2000);
}

TEST_CASE("a frozen worker is dropped at the timeout, and catches up when it runs again",
          "[membership]") {
  Simulation simulation = Simulate({AnyMode()}, 2000);
  sim::Worker& frozen = simulation.workers[1];
  simulation.At(20.5, [&] { frozen.frozen = true; });
  simulation.At(60, [&] { frozen.frozen = false; });
  simulation.Run();
  CheckEnded(simulation);
  CHECK(simulation.Said("lost worker 1 on here: silent"));
  CHECK(LongestPause(simulation.workers[0]) < 11);
  CHECK(frozen.began.back() > 100);
  CHECK(std::ranges::min(Uses(simulation)) == 1);
}

TEST_CASE("the job goes on without a stuck worker, which is readmitted after its step",
          "[membership]") {
  Simulation simulation = Simulate({AnyMode(), "cluster.step_timeout=20s"}, 2000);
  sim::Worker& stuck = simulation.workers[3];
  simulation.on_step = [&](sim::Worker& worker) {
    worker.step_seconds = &worker == &stuck && worker.leases.size() == 5 ? 50 : 1;
  };
  simulation.Run();
  CheckEnded(simulation);
  CHECK(simulation.Said("going on without worker 3 on here, which has held the job up for 20s"));
  CHECK(LongestPause(simulation.workers[0]) < 21);
  CHECK(stuck.leases.size() > 20);
}

TEST_CASE("no worker is dropped when all take steps longer than every timeout", "[membership]") {
  Simulation simulation = Simulate({AnyMode()}, 96);
  for (sim::Worker& worker : simulation.workers) worker.step_seconds = 150 + worker.index;
  simulation.Run();
  CheckEnded(simulation);
  CHECK(std::ranges::count(Uses(simulation), 1) == 192);
}

TEST_CASE("a shard recovers from workers that are in the middle of long steps", "[membership]") {
  Simulation simulation = Simulate({"checkpoint.every=1"}, 200);
  for (sim::Worker& worker : simulation.workers) worker.step_seconds = 40;
  const int shard = GENERATE(0, 1);
  simulation.At(125, [&] { simulation.Kill(simulation.server(shard)); });
  simulation.At(126, [&] { simulation.StartServer(shard); });
  simulation.Run();
  CheckEnded(simulation);
  INFO(simulation.log);
  CHECK(simulation.Said("has recovered its weights at update 3"));
}

TEST_CASE("when every worker is stuck, all give up and name them", "[membership]") {
  Simulation simulation = Simulate({"cluster.workers=1"}, 100);
  simulation.workers[0].step_seconds = 1000;
  simulation.Run();
  const std::string cause = "gave up after waiting 6m00s for worker 0 on here";
  CHECK(Says(simulation.server(0).outcome, cause));
  CHECK(Says(simulation.server(1).outcome, cause));
  CHECK(Says(simulation.workers[0].outcome, cause));
}

TEST_CASE("a shard that never comes back is named by everyone", "[membership]") {
  Simulation simulation = Simulate({}, 1000);
  const int shard = GENERATE(0, 1);
  simulation.At(10, [&] { simulation.Kill(simulation.server(shard)); });
  simulation.At(200,
                [&] { simulation.workers[3].told_to_leave = true; });  // must not count as progress
  simulation.Run(nullptr, 320);

  const std::string cause = fmt::format("gave up after waiting 5m00s for shard {}", shard);
  CHECK(Says(simulation.server(1 - shard).outcome, cause));
  for (const sim::Worker& worker : simulation.workers)
    CHECK((worker.told_to_leave || Says(worker.outcome, cause)));
}

TEST_CASE("below min_workers the job checkpoints and pauses until another comes", "[membership]") {
  Simulation simulation = Simulate({"cluster.min_workers=4"}, 1000);
  simulation.At(10.5, [&] { simulation.Kill(simulation.workers[0]); });
  simulation.At(40, [&] {
    CHECK(simulation.coordinator().status().waiting_for == "1 of at least 4 workers");
    CHECK(simulation.coordinator().status().checkpoint_samples > 200);
    CHECK(simulation.workers[1].began.back() < 11);
    simulation.StartWorker(0);
  });
  simulation.Run();
  CheckEnded(simulation);
}

TEST_CASE("a step that is not finite is skipped and named, and touches nothing", "[membership]") {
  const auto train = [](double bad) {
    Simulation simulation = Simulate({}, 320);
    simulation.loss = [&](const sim::Worker& worker) {
      return worker.index == 2 && worker.leases.size() == 3 ? bad : 1;
    };
    simulation.on_step = [&](sim::Worker& worker) {
      if (worker.index != 2 || worker.leases.size() != 3 || bad != 1) return;
      worker.client->replica().tensor(0).gradient[7] = NAN;
      worker.client->replica().GradientReady(0);
    };
    simulation.Run();
    CheckEnded(simulation);
    CHECK(simulation.coordinator().status().skipped_steps == 1);
    CHECK(simulation.Said("worker 2 on here skipped a step"));
    CHECK(std::isfinite(simulation.workers[2].client->replica().stats().residual_norm));
    return simulation.Weights();
  };
  CHECK((train(1) == train(INFINITY)));  // a NaN in the gradient alone, or an infinite loss
}

TEST_CASE("a worker whose steps are never finite is dropped after ten", "[membership]") {
  Simulation simulation = Simulate({AnyMode()}, 1000);
  simulation.loss = [](const sim::Worker& worker) { return worker.index == 2 ? NAN : 1; };
  simulation.Run();
  CHECK(Says(std::exchange(simulation.workers[2].outcome, std::nullopt),
             "not finite in 10 steps in a row"));
  CheckEnded(simulation);
  CHECK(simulation.coordinator().status().skipped_steps == 10);
}

TEST_CASE("a worker that breaks the rules is disconnected, and the job goes on", "[membership]") {
  const auto [message, cause] = GENERATE(table<Message, std::string>({
      {Push{.incarnation = 1, .step = 9}, "it broke the protocol: it pushed step 9 out of turn"},
      {Push{.incarnation = 1, .step = 3, .samples = 9}, "it pushed 9 samples"},
      {Push{.incarnation = 1, .step = 3, .samples = 8, .payload = MakePayload("\xff")},
       "its push was bad"},
      {Fetch{99}, "does not hold block 99"},
      {Update{}, "a worker may not send"},
  }));
  const PeerId shard = GENERATE(0, 1);
  Simulation simulation = Simulate({}, 500);
  simulation.on_send = [&, message = message](const sim::Process& from, Envelope& envelope) {
    const auto* push = std::get_if<Push>(&envelope.message);
    if (push != nullptr && from.index == 1 && envelope.peer == shard && push->step == 3)
      envelope.message = message;
    return 1;
  };
  simulation.Run();
  CHECK(Says(std::exchange(simulation.workers[1].outcome, std::nullopt), cause));
  CheckEnded(simulation);
}

TEST_CASE("a reader that stalls is cut off, and a participant only blocks publishing",
          "[membership]") {
  const Job job =
      SmallJob({"cluster.servers=1", "consistency.mode=async", "model.layers.0.dense.units=9000"});
  CpuDevice device(1);
  ShardStats shard_stats;
  Outbox outbox;
  ShardTables tables(job, 0, device.pool(), outbox);
  Publisher publisher(job, Must(Shard::Create(job, SmallData(job, 10).manifest, 0, device)),
                      {1, 1, 0}, UpdateLog(0), shard_stats, tables, outbox);
  publisher.Subscribe(7, {.id = 7, .features = {.supported = {}}});
  publisher.Subscribe(8, {.id = 8, .features = {.supported = {}}});
  publisher.OnMembership({.participants = {{7, 1, 1}, {8, 1, 1}}});
  Must(publisher.Advance(0));
  // Returns the bytes sent to worker 7 for that many requests, and whether it was then cut off.
  const auto fetch = [&](int requests) {
    std::pair<int64_t, bool> sent;
    for (; requests > 0; --requests) {
      Must(publisher.Handle(7, Fetch{0}));
      for (const Envelope& envelope : std::exchange(outbox.messages, {})) {
        if (const auto* data = std::get_if<BlockData>(&envelope.message))
          sent.first += std::ssize(*data->payload);
        sent.second = sent.second || std::holds_alternative<Lost>(envelope.message);
      }
    }
    return sent;
  };
  CHECK(fetch(320).first > kMaxBacklogBytes);
  for (const int64_t step : {1, 2}) Must(publisher.Handle(8, Push{.incarnation = 1, .step = step}));
  Must(publisher.Advance(0));
  CHECK(outbox.messages.empty());

  const auto [bytes, cut] = fetch(2000);
  CHECK(cut);
  CHECK(bytes < kMaxBacklogBytes + (4 << 20));
  Must(publisher.Advance(0));
  CHECK(std::get<Update>(outbox.messages.at(0).message).acked == 2);
}

}  // namespace
}  // namespace weir
