// Feature negotiation, with made-up features. A daemon that lacks one is simulated by removing the
// feature from the messages that it sends.
#include "common/protocol/negotiation.h"

#include "tests/support/simulated_jobs.h"

namespace weir {
namespace {

Simulation SimulateWithFeatures(bool required) {
  Job job = SmallJob({"cluster.workers=2", "cluster.start_timeout=20s"});
  job.features.supported = {"one", "two"};
  if (required) job.features.Use("two", "training.two", {.integer = 2});
  return {job, SmallData(job, 100).manifest, 1};
}

// Makes this process's Hellos say that it supports only the feature "one".
void RemoveSecondFeature(Simulation& simulation, const sim::Process& process) {
  simulation.on_send = [&process](sim::Process& from, Envelope& envelope) {
    if (auto* hello = std::get_if<Hello>(&envelope.message); hello != nullptr && &from == &process)
      hello->features = {.supported = {"one"}};
    return 1;
  };
}

TEST_CASE("a worker that lacks an unused feature trains, and its links do not list the feature",
          "[negotiation]") {
  Simulation simulation = SimulateWithFeatures(/*required=*/false);
  RemoveSecondFeature(simulation, simulation.workers[0]);
  std::multiset<Features> answers;
  simulation.on_send = [&, edit = simulation.on_send](sim::Process& from, Envelope& envelope) {
    if (const auto* reply = std::get_if<SubscribeReply>(&envelope.message))
      answers.insert(reply->features);
    return edit(from, envelope);
  };
  simulation.Run();
  CheckEnded(simulation);
  CHECK(answers == std::multiset<Features>{{"one"}, {"one"}, {"one", "two"}, {"one", "two"}});
}

TEST_CASE("a worker that lacks a required feature is told its name, and the job waits for another",
          "[negotiation]") {
  Simulation simulation = SimulateWithFeatures(/*required=*/true);
  sim::Worker& unfit = simulation.workers[0];
  RemoveSecondFeature(simulation, unfit);
  simulation.Run([&] { return !unfit.alive; });
  CHECK(CauseOf(unfit.outcome.value()) == Cause::kMissingFeature);
  CHECK(Says(unfit.outcome, "the job needs the feature 'two', which it does not support"));

  simulation.StartWorker(2);
  simulation.Run();
  CHECK(simulation.server(0).outcome.value().ok());
  CHECK(std::ranges::count(Uses(simulation), 1) == 200);
}

TEST_CASE("a shard that lacks a required feature is told its name", "[negotiation]") {
  Simulation simulation = SimulateWithFeatures(/*required=*/true);
  sim::Server& refused = simulation.server(1);
  RemoveSecondFeature(simulation, refused);
  simulation.Run([&] { return !refused.alive; });
  CHECK(CauseOf(refused.outcome.value()) == Cause::kMissingFeature);
  CHECK(Says(refused.outcome, "the feature 'two'"));
  CHECK(simulation.server(0).alive);
}

TEST_CASE("callers leave a coordinator that ignores a required feature, and name it",
          "[negotiation]") {
  Simulation simulation = SimulateWithFeatures(/*required=*/true);
  simulation.on_send = [](sim::Process& /*from*/, Envelope& envelope) {
    if (auto* run_info = std::get_if<RunInfo>(&envelope.message)) run_info->features.clear();
    return 1;
  };
  simulation.Run();
  for (const sim::Process* caller : std::initializer_list<const sim::Process*>{
           &simulation.server(1), &simulation.workers[0], &simulation.workers[1]}) {
    CHECK(CauseOf(caller->outcome.value()) == Cause::kMissingFeature);
    CHECK(Says(caller->outcome, "the job needs the feature 'two', which shard 0"));
  }
  CHECK(simulation.workers[0].leases.empty());
}

TEST_CASE("typed settings must be equal, and an absent one has its default", "[negotiation]") {
  const Hello plain = HelloFor(SmallJob());
  const auto with = [&](int64_t value) {
    Hello hello = plain;
    hello.features.Use("two", "training.two", {.integer = value});
    return hello;
  };
  CHECK(FirstDifference(with(2), with(2)) == std::nullopt);
  CHECK(FirstDifference(with(2), with(3)) == "training.two is 2, but the server has 3");
  CHECK(FirstDifference(plain, with(3)) == "training.two is the default, but the server has 3");
}

}  // namespace
}  // namespace weir
