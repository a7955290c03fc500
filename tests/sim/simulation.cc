#include "tests/sim/simulation.h"

#include <cstring>

#include "common/protocol/ending.h"
#include "tests/support/fixtures.h"

namespace weir::sim {
namespace {

constexpr double kTickSeconds = 0.25;

}  // namespace

Simulation::Simulation(Job job, Manifest manifest, uint64_t seed, std::optional<Disks> disks,
                       Sampling sampling)
    : job(std::move(job)),
      manifest(std::move(manifest)),
      sampling(sampling),
      network(seed, this->job.cluster.worker_timeout_seconds),
      disks(std::move(disks).value_or(Disks())) {
  for (int shard = 0; shard < this->job.cluster.shards; ++shard) StartServer(shard);
  for (int machine = 0; machine < this->job.cluster.workers; ++machine) StartWorker(machine);
  At(0, [this] { Tick(); });
}

Server& Simulation::StartServer(int shard) {
  Server& server = servers.emplace_back();
  server.index = shard;
  server.started = network.now();
  server.wake = [this, &server] { Wake(server, /*tick=*/false); };
  OutputState output_state;
  if (shard == 0) {
    server.disk = disks.output;
    // The disk does a little of its work at each tick.
    server.checkpoints = std::make_unique<CheckpointStore>(
        server.disk, job.checkpoint.keep,
        [&server](std::function<void()> task) { server.disk_tasks.push_back(std::move(task)); });
    output_state = {.checkpoints = server.checkpoints.get(), .survivors = network.now() > 0};
    if (const auto newest = Must(FindNewest(server.disk, /*verify=*/false)); newest.reader)
      output_state.checkpoint = newest.reader->info();
  }
  const IdGenerator ids(network.random(), 1e9 + network.Uniform(-0.1, 0.1));
  server.node = std::make_unique<Node>(job, shard, ids, device, std::move(output_state));
  network.addresses[shard] = &server;
  return server;
}

Worker& Simulation::StartWorker(int machine) {
  Worker& worker = workers.emplace_back();
  worker.index = machine;
  worker.started = network.now();
  worker.id = network.random();
  ChooseRelay(worker);
  worker.wake = [this, &worker] { Wake(worker, /*tick=*/false); };
  worker.disk = disks.workers.try_emplace(machine, std::make_shared<MemoryDisk>()).first->second;
  worker.state_dir = std::make_unique<StateDir>(job, manifest, worker.disk, RunNow);
  std::vector<float*> tensors;
  for (size_t i = 0; job.scripted && i < manifest.tensors.size(); ++i) {
    std::vector<float>& tensor = worker.tensors.emplace_back(manifest.tensors[i].size());
    if (!tensor.empty()) tensor.back() = static_cast<float>(machine % 2);
    tensors.push_back(tensor.data());
  }
  worker.client =
      Must(Client::Create(job, manifest, worker.id, {std::to_string(workers.size() - 1), "here"},
                          device, worker.state_dir.get(), tensors));
  if (most_parts_ > 0) UsePieces(most_parts_);
  if (job.scripted) {
    worker.loop.emplace(*worker.client, sampling.samples, sampling.batch_size, sampling.epochs)
        .lead = sampling.vary ? static_cast<int>(network.random() % (sampling.most_lead + 1))
                              : sampling.most_lead;
    worker.loop->notes = {.logged = {{"machine", machine}}, .state = std::to_string(machine)};
  }
  return worker;
}

void Simulation::UseRelays(int count, int regions) {
  regions_ = regions;
  for (int index = 0; index < count; ++index) StartRelay(index);
  for (Worker& worker : workers) ChooseRelay(worker);
}

void Simulation::ChooseRelay(Worker& worker) const {
  if (network.relays.contains(worker.index % regions_)) worker.relay = worker.index % regions_;
}

RelayProcess& Simulation::StartRelay(int index) {
  RelayProcess& relay = relays.emplace_back();
  relay.index = index;
  relay.started = network.now();
  relay.wake = [this, &relay] { Wake(relay, /*tick=*/false); };
  relay.machine =
      std::make_unique<Relay>(job, network.random(), Identity{std::to_string(index)}, device);
  network.relays[index] = &relay;
  return relay;
}

void Simulation::UsePieces(size_t most) {
  most_parts_ = most;
  for (size_t i = 0; i < workers.size(); ++i)
    workers[i].client->push_writer().set_parts(most - i % most);
}

void Simulation::Kill(Process& process, Network::Exit how) {
  network.Close(process, how);
  if (how == Network::Exit::kVanished && process.disk) process.disk->LosePower(network.random);
}

void Simulation::Exit(Process& process, const Status& outcome) {
  process.outcome = outcome;
  network.Close(process, Network::Exit::kOrderly);
  if (on_exit) on_exit(process);
}

void Simulation::Run(const std::function<bool()>& done, double seconds) {
  const auto all_ended = [this] {
    return std::ranges::none_of(servers, &Host::alive) &&
           std::ranges::none_of(relays, &Host::alive) &&
           std::ranges::none_of(workers, &Host::alive);
  };
  for (const double end = network.now() + seconds; !(done ? done() : all_ended());
       network.RunNextEvent()) {
    if (network.now() > end) throw std::runtime_error("the simulated job hangs");
  }
}

void Simulation::Tick() {
  network.Tick(kTickSeconds);
  for (Server& server : servers) Wake(server, /*tick=*/true);
  for (RelayProcess& relay : relays) Wake(relay, /*tick=*/true);
  for (Worker& worker : workers) Wake(worker, /*tick=*/true);
  At(network.now() + kTickSeconds, [this] { Tick(); });
}

void Simulation::Note(const std::string& who, const std::string& text) {
  log += fmt::format("{:.2f} {}: {}\n", network.now(), who, text);
}

void Simulation::Send(Process& from, std::vector<Envelope> messages) {
  for (Envelope& envelope : messages) {
    for (int copies = on_send ? on_send(from, envelope) : 1; copies > 0; --copies)
      network.Send(from, envelope);
  }
}

void Simulation::Wake(Server& server, bool tick) {
  if (!server.alive || server.frozen) return;
  Node& node = *server.node;
  const double now = network.now();
  if (server.told_to_leave) node.Leave();
  for (size_t tasks = tick ? network.random() % 12 : 0; tasks > 0 && !server.disk_tasks.empty();
       --tasks) {
    server.disk_tasks.front()();
    server.disk_tasks.pop_front();
  }
  if (tick) {
    Coordinator* coordinator = node.coordinator();
    if (const auto order = coordinator != nullptr ? coordinator->ModelDue(now) : std::nullopt)
      coordinator->OnModel(write_model(*order), now);
    node.Tick(now);
    Flush(server);
  }
  while (server.alive && !server.inbox.empty()) {
    const Envelope envelope = std::move(server.inbox.front());
    server.inbox.pop_front();
    node.Handle(envelope, now);
    Flush(server);
  }
}

void Simulation::Flush(Server& server) {
  Outbox outbox = server.node->TakeOutbox();
  for (const Outbox::Note& note : outbox.notes) {
    Note(fmt::format("shard {}", server.index), note.text);
    causes.insert(note.cause);
  }
  for (const auto& [name, line] : outbox.history) {
    events.insert(name);
    if (name != "progress") Note("history", line.substr(0, line.size() - 1));
  }
  server.node->AfterSending();
  if (after_server) after_server(server);
  Send(server, std::move(outbox.messages));
  if (const std::optional<Status>& outcome = server.node->outcome()) Exit(server, *outcome);
}

void Simulation::Wake(RelayProcess& relay, bool tick) {
  if (!relay.alive || relay.frozen) return;
  if (relay.told_to_leave) relay.machine->Leave();
  if (tick) relay.machine->Tick(network.now());
  for (Flush(relay); relay.alive && !relay.inbox.empty(); Flush(relay)) {
    const Envelope envelope = std::move(relay.inbox.front());
    relay.inbox.pop_front();
    relay.machine->Handle(envelope, network.now());
  }
}

void Simulation::Flush(RelayProcess& relay) {
  Outbox outbox = relay.machine->TakeOutbox();
  for (const Outbox::Note& note : outbox.notes)
    Note(fmt::format("relay {}", relay.index), note.text);
  Send(relay, std::move(outbox.messages));
  if (const std::optional<Status>& outcome = relay.machine->outcome()) Exit(relay, *outcome);
}

void Simulation::CountWaiting(Worker& worker) const {
  if (measures_waiting && !worker.leases.empty())
    worker.client->report().seconds.wait += network.now() - worker.step_ends;
}

void Simulation::Check(Worker& worker, const Status& status) {
  Client& client = *worker.client;
  const bool ends = !status.ok() || client.state() == Client::State::kEnded;
  if (ends) client.Leave(status);
  for (const Outbox::Note& note : client.TakeNotes()) {
    if (note.warning) Note(fmt::format("worker {}", worker.index), note.text);
  }
  if (after_worker) after_worker(worker);
  Send(worker, client.TakeOutbox());
  if (ends) Exit(worker, status);
}

void Simulation::Wake(Worker& worker, bool tick) {
  if (!worker.alive || worker.frozen) return;
  Client& client = *worker.client;
  const double now = network.now();
  if (worker.loop && worker.loop->computing()) {
    if (now < worker.step_ends) return;
    worker.loop->FinishStep();
  } else if (client.state() == Client::State::kStepping) {
    if (now < worker.step_ends) return;
    if (worker.has_samples) worker.pushed.push_back(now);
    const double sum = loss(worker);
    Check(worker, client.FinishStep(&sum, now));
  }
  while (worker.alive && !worker.inbox.empty()) {
    const Envelope envelope = std::move(worker.inbox.front());
    worker.inbox.pop_front();
    Check(worker, client.Handle(envelope, now));
  }
  if (worker.alive && tick) Check(worker, client.Tick(now));
  if (!worker.alive) return;
  if (worker.told_to_leave) {
    worker.leave_by = std::min(worker.leave_by, now + 2);
    if (client.settled() || now > worker.leave_by) Check(worker, ToldToLeave());
  } else if (worker.loop) {
    StepScript(worker, *worker.loop);
  } else if (client.state() == Client::State::kReady) {
    Step(worker);
  }
}

void Simulation::Step(Worker& worker) {
  Client& client = *worker.client;
  const double now = network.now();
  CountWaiting(worker);
  const Lease lease = Must(client.BeginStep(now));
  if (lease.evaluate) client.TellScores(scores());
  worker.has_samples = lease.count > 0;
  if (worker.has_samples) {
    if (!worker.pushed.empty()) worker.waited += now - worker.pushed.back();
    if (worker.leases.size() % 8 == 0) client.TellReport();
    worker.leases.push_back(lease);
    worker.began.push_back(now);
    for (size_t tensor = 0; tensor < manifest.tensors.size(); ++tensor) {
      std::ranges::copy(RandomFloats(manifest.tensors[tensor].size(), 16 * lease.begin + tensor),
                        client.replica().tensor(tensor).gradient);
      client.replica().GradientReady(tensor);
    }
    if (on_step) on_step(worker);
  }
  worker.step_ends = now + (worker.has_samples ? worker.step_seconds : 0);
  At(worker.step_ends, worker.wake);
  Check(worker, OkStatus());
}

void Simulation::StepScript(Worker& worker, ScriptLoop& loop) {
  const StatusOr<std::optional<Lease>> batch = loop.Advance(network.now());
  Check(worker, batch.status());
  const std::optional<Lease> lease = batch.value_or(std::nullopt);
  if (!worker.alive || !lease) return;
  CountWaiting(worker);
  worker.leases.push_back(*lease);
  worker.began.push_back(network.now());
  if (on_step) on_step(worker);
  for (std::vector<float>& tensor : worker.tensors) {
    if (!tensor.empty()) tensor[lease->begin % tensor.size()] += 1;
  }
  worker.step_ends = network.now() + worker.step_seconds;
  At(worker.step_ends, worker.wake);
}

std::vector<float> Simulation::Weights() {
  const std::vector<Block> blocks = CutIntoBlocks(manifest, job.cluster.shards);
  const uint64_t run_id = Must(server(0).node->Describe()).run_id;
  std::vector<float> weights(manifest.parameters());
  float* next = weights.data();
  for (size_t id = 0; id < blocks.size(); next += blocks[id++].size) {
    const Payload bytes = Must(server(blocks[id].shard).node->ReadBlock(run_id, id));
    std::memcpy(next, bytes->data(), bytes->size());
  }
  return weights;
}

std::vector<float> Simulation::Read(size_t worker, const float* TensorView::*array) {
  std::vector<float> values;
  for (size_t tensor = 0; tensor < manifest.tensors.size(); ++tensor) {
    const float* first = workers[worker].client->replica().tensor(tensor).*array;
    values.insert(values.end(), first, first + manifest.tensors[tensor].size());
  }
  return values;
}

}  // namespace weir::sim
