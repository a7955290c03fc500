// Simulated jobs whose frames are recorded from a release, in tests/fixtures/frames-VERSION.
//
// record_frames.sh compiles this file against the release's sources, and recorded_frames_test.cc
// against today's. It may therefore use only names that both have. Changing a job here means
// recording again.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/job/load.h"
#include "common/rpc/wire.h"
#include "tests/sim/simulation.h"
#include "tests/support/fixtures.h"

namespace weir::recorded {

struct RecordedJob {
  const char* name;
  bool scripted;
  std::vector<std::string> overrides;
  bool only_hellos = false;  // the job stops before it trains, and shows only its agreed settings
};

// The jobs that train use plain SGD, so that their frames are the same on every CPU.
inline std::vector<RecordedJob> RecordedJobs() {
  return {
      {"sync", false, {"compression.ratio=20"}},
      {"ssp",
       false,
       {"consistency={mode: ssp, staleness: 1}", "compression.type=bf16",
        "training.optimizer.placement=shard"}},
      {"async", false, {"consistency.mode=async", "compression={ratio: auto, threshold: 0.01}"}},
      {"script", true, {"compression.type=none"}},
      {"settings",
       false,
       {"model.layers=[conv1d: {filters: 2, kernel: 3}, max_pool1d: 2, dropout: 0.1, "
        "dense: {units: 3, activation: tanh}]",
        "data={train: {inputs: x.csv, label_column: y}, normalize: standard, missing: mean, "
        "validation_split: 0.2}",
        "training={steps: 9, eval_every: 3, clip_norm: 1.5, precision: bf16, "
        "early_stopping: {patience: 2}, schedule: {type: cosine, warmup_steps: 2}, "
        "optimizer: {type: adamw, lr: 3e-4, weight_decay: 0.01}}",
        "seed=7"},
       /*only_hellos=*/true},
  };
}

// Sees each message that would go on the wire, with its sender's name, and may replace it.
using OnFrame = std::function<void(const std::string& route, Message& message)>;

inline v1::Frame ToFrame(Message message) {
  v1::Frame frame;
  WriteBody(message, frame);
  if (const Payload* payload = PayloadOf(message)) frame.set_payload(std::string(Bytes(*payload)));
  return frame;
}

inline Job JobOf(const RecordedJob& recorded) {
  std::vector<std::string> overrides = {
      "cluster={servers: 2, workers: 2, worker_timeout: 2s, step_timeout: 6s}",
      "checkpoint.every=4"};
  if (!recorded.scripted)
    overrides.emplace_back("training={epochs: 2, batch_size: 4, optimizer: {lr: 0.25}}");
  overrides.insert(overrides.end(), recorded.overrides.begin(), recorded.overrides.end());
  return recorded.scripted ? Must(ParseJob("name: small", "small.yaml", overrides))
                           : SmallJob(overrides);
}

// Runs the job to its end. On the way, each shard and one worker are killed and restarted, and the
// other worker leaves and returns. Throws if the job hangs or fails.
inline void Run(const RecordedJob& recorded, const OnFrame& on_frame) {
  constexpr int64_t kSamples = 45;
  Manifest manifest{.tensors = {{"a", {8, 5}}, {"b", {30}}, {"c", {6}}}};
  if (recorded.scripted) {
    manifest.metadata = {{"format", "pt"}};
  } else {
    manifest.samples = kSamples;
    manifest.test_samples = 1;
  }
  sim::Simulation simulation(JobOf(recorded), manifest, /*seed=*/1, std::nullopt,
                             {.samples = kSamples, .batch_size = 4, .epochs = 2, .vary = false});

  // Messages and the disk take no time, so only the processes' ids depend on random numbers.
  simulation.network.most_delay = 0;
  simulation.after_server = [](sim::Server& server) {
    for (; !server.disk_tasks.empty(); server.disk_tasks.pop_front()) server.disk_tasks.front()();
  };
  simulation.on_send = [&](sim::Process& from, Envelope& envelope) {
    const bool worker = std::ranges::any_of(
        simulation.workers, [&](const sim::Worker& each) { return &each == &from; });
    if (!std::holds_alternative<Lost>(envelope.message))
      on_frame(fmt::format("{}{}>{}", worker ? "worker" : "shard", from.index, envelope.peer),
               envelope.message);
    return 1;
  };
  if (recorded.only_hellos)
    return simulation.Run([&] { return simulation.workers[0].client->subscription(0).linked(); });

  const auto at = [&](double time, const std::function<void()>& event) {
    simulation.At(time, [&simulation, time, event] {
      simulation.network.random.seed(static_cast<uint64_t>(100 * time));
      event();
    });
  };
  for (const int shard : {1, 0}) {
    at(6.1 - 3 * shard, [&simulation, shard] {
      simulation.Kill(simulation.server(shard));
      simulation.StartServer(shard);
    });
  }
  at(9.1, [&] {
    simulation.Kill(simulation.workers[0]);
    simulation.StartWorker(0);
  });
  at(11.1, [&] { simulation.workers[1].told_to_leave = true; });
  at(13.1, [&] { simulation.StartWorker(1); });
  simulation.Run();
  Must(simulation.server(0).outcome.value());
}

}  // namespace weir::recorded
