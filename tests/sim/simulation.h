#pragma once

#include "common/params/device/cpu_device.h"
#include "peer/relay/relay.h"
#include "server/node/node.h"
#include "tests/sim/network.h"
#include "tests/sim/script_loop.h"
#include "tests/support/memory_disk.h"
#include "worker/client/client.h"

namespace weir::sim {

struct Process : Host {
  int index = 0;                  // of the shard, or of the worker's machine
  std::optional<Status> outcome;  // set if it has ended by itself
  bool told_to_leave = false;
  double started = 0;
  std::shared_ptr<MemoryDisk> disk;
};

struct Server : Process {
  std::unique_ptr<CheckpointStore> checkpoints;
  std::unique_ptr<Node> node;
  std::deque<std::function<void()>> disk_tasks;
};

struct RelayProcess : Process {
  std::unique_ptr<Relay> machine;
};

struct Worker : Process {
  uint64_t id = 0;
  std::unique_ptr<StateDir> state_dir;
  std::vector<std::vector<float>> tensors;  // a script's weights
  std::unique_ptr<Client> client;
  std::optional<ScriptLoop> loop;
  double step_seconds = 1;
  double step_ends = 0;
  double leave_by = HUGE_VAL;
  std::vector<Lease> leases;   // of the steps with samples that it has begun
  std::vector<double> began;   // the times at which those steps began
  std::vector<double> pushed;  // the times at which they ended
  double waited = 0;           // the total time between those steps
  bool has_samples = false;
};

// What the samplers of a job of scripts ask for.
struct Sampling {
  int64_t samples = 0;
  int64_t batch_size = 0;
  int64_t epochs = 0;
  int most_lead = 0;
  bool vary = true;  // each worker's loader reads ahead by a random number up to most_lead
};

// Drives the production Node and Client in simulated time, on one thread. One seed decides
// everything. Gradients are made up from the lease.
class Simulation {
 public:
  struct Disks {
    std::shared_ptr<MemoryDisk> output = std::make_shared<MemoryDisk>();
    std::map<int, std::shared_ptr<MemoryDisk>> workers;
  };

  // Starts the job's servers and workers, with these disks if there are any.
  Simulation(Job job, Manifest manifest, uint64_t seed, std::optional<Disks> disks = std::nullopt,
             Sampling sampling = {});

  // Makes every worker, also those that start later, cut its pushes into 1 to `most` parts.
  void UsePieces(size_t most);

  // Starts `count` relays. The workers of machine m, also those that start later, go through relay
  // m modulo `regions`, or call the shards themselves if there is no such relay.
  void UseRelays(int count, int regions);

  // A new server or relay takes the address of the last one with that number.
  RelayProcess& StartRelay(int index);
  Server& StartServer(int shard);
  Worker& StartWorker(int machine);
  void Kill(Process& process, Network::Exit how = Network::Exit::kKilled);

  // Runs until `done` or, without it, until every process has ended. Throws after `seconds`.
  void Run(const std::function<bool()>& done = nullptr, double seconds = 1e4);
  void At(double time, std::function<void()> event) { network.At(time, std::move(event)); }

  Server& server(int shard) { return *static_cast<Server*>(network.addresses.at(shard)); }
  RelayProcess& relay(int index) { return *static_cast<RelayProcess*>(network.relays.at(index)); }
  Coordinator& coordinator() { return *server(0).node->coordinator(); }
  // The shards' weights, and one of a worker's arrays. Both have every tensor, one after another.
  std::vector<float> Weights();
  std::vector<float> Read(size_t worker, const float* TensorView::*array);
  // Whether the log has this text. Use it only to check the wording of a message. `causes` and
  // `events` say what has happened.
  bool Said(const std::string& text) const { return log.find(text) != std::string::npos; }

  const Job job;
  const Manifest manifest;
  const Sampling sampling;
  CpuDevice device{1};
  Network network;
  Disks disks;
  std::deque<Server> servers;  // all that were ever started
  std::deque<Worker> workers;
  std::deque<RelayProcess> relays;
  bool measures_waiting = job.consistency.automatic;  // workers count their waits, as real ones do
  std::string log;
  std::set<Cause> causes;             // of the servers' log lines
  std::multiset<std::string> events;  // the names of the history's events

  // Sees each message as it is sent. It may change it, and returns how many copies go.
  std::function<int(Process& from, Envelope& envelope)> on_send;
  std::function<void(Worker& worker)> on_step;  // called when a step with samples begins
  std::function<void(Server& server)> after_server;
  std::function<void(Worker& worker)> after_worker;
  std::function<void(Process& process)> on_exit;
  std::function<Status(const ModelOrder& order)> write_model = [](const auto&) {
    return OkStatus();
  };
  std::function<Scores()> scores = [] { return Scores{.test_loss = 1}; };
  std::function<double(const Worker& worker)> loss = [](const Worker&) { return 1.0; };

 private:
  void Tick();
  void Wake(Server& server, bool tick);
  void Flush(Server& server);
  void Wake(RelayProcess& relay, bool tick);
  void Flush(RelayProcess& relay);
  void Wake(Worker& worker, bool tick);
  void CountWaiting(Worker& worker) const;
  void ChooseRelay(Worker& worker) const;
  void Step(Worker& worker);
  void StepScript(Worker& worker, ScriptLoop& loop);
  void Check(Worker& worker, const Status& status);
  void Send(Process& from, std::vector<Envelope> messages);
  void Exit(Process& process, const Status& outcome);
  void Note(const std::string& who, const std::string& text);

  size_t most_parts_ = 0;
  int regions_ = 1;
};

}  // namespace weir::sim
