#include "tests/support/simulation.h"

#include <algorithm>
#include <stdexcept>

#include "tests/support/fixtures.h"

namespace weir {

Simulation::Simulation(Job job, int64_t samples, uint64_t seed)
    : job(std::move(job)),
      manifest(SmallData(this->job, samples).manifest),
      servers(this->job),
      random_(seed) {
  for (int i = 0; i < this->job.cluster.workers; ++i) {
    workers.push_back(
        {Must(Client::Create(this->job, manifest, i + 1, {std::to_string(i), "here"}, device))});
  }
}

void Simulation::Run() {
  for (size_t i = 0; i < workers.size(); ++i) Flush(i);
  Tick();
  const auto ended = [](const Worker& worker) {
    return worker.client.state() == Client::State::kEnded;
  };
  while (!std::ranges::all_of(workers, ended)) {
    auto event = events_.extract(events_.begin());
    now_ = event.key();
    if (now_ > 1e6) throw std::runtime_error("the simulated job hangs");
    event.mapped()();
  }
}

void Simulation::Tick() {
  Post(servers.Tick(now_));
  At(now_ + 0.5, [this] { Tick(); });
}

double Simulation::Arrival(size_t worker, PeerId shard, bool up) {
  double& last = last_arrival_[{worker, shard, up}];
  return last = std::max(last, now_ + std::uniform_real_distribution(0.0, most_delay)(random_));
}

void Simulation::Post(const std::vector<Servers::Reply>& replies) {
  for (const Servers::Reply& reply : replies) {
    At(Arrival(reply.worker, reply.envelope.peer, false), [this, reply] {
      workers[reply.worker].inbox.push_back(reply.envelope);
      Wake(reply.worker);
    });
  }
}

void Simulation::Flush(size_t index) {
  for (Envelope& envelope : workers[index].client.TakeOutbox()) {
    for (int copies = on_send ? on_send(index, envelope) : 1; copies > 0; --copies) {
      At(Arrival(index, envelope.peer, true),
         [this, index, envelope] { Post(servers.Deliver(index, envelope, now_)); });
    }
  }
}

void Simulation::Check(size_t index, const Status& status) {
  workers[index].outcome.Update(status);
  if (!status.ok()) workers[index].client.Leave(status);
}

void Simulation::Wake(size_t index) {
  Worker& worker = workers[index];
  if (worker.client.state() == Client::State::kStepping) return;
  for (const Envelope& envelope : std::exchange(worker.inbox, {}))
    Check(index, worker.client.Handle(envelope));
  if (worker.client.state() == Client::State::kReady) Step(index);
  if (worker.client.state() == Client::State::kFinal &&
      !std::exchange(worker.reported_done, true)) {
    worker.client.Tell(Report{.done = true});
  }
  Flush(index);
}

void Simulation::Step(size_t index) {
  Worker& worker = workers[index];
  if (!worker.pushed.empty()) worker.waited += now_ - worker.pushed.back();
  const Lease lease = worker.leases.emplace_back(worker.client.BeginStep());
  worker.began.push_back(now_);
  if (on_step) on_step(index);
  for (size_t tensor = 0; tensor < manifest.tensors.size() && lease.count > 0; ++tensor) {
    std::ranges::copy(RandomFloats(manifest.tensors[tensor].size(), 16 * lease.begin + tensor),
                      worker.client.replica().tensor(tensor).gradient);
    worker.client.replica().GradientReady(tensor);
  }
  At(now_ + worker.step_seconds, [this, index] {
    workers[index].pushed.push_back(now_);
    const double loss = 1;
    Check(index, workers[index].client.FinishStep(&loss));
    Wake(index);
  });
}

std::vector<float> Simulation::Read(size_t worker, const float* TensorView::*array) {
  std::vector<float> values;
  for (size_t tensor = 0; tensor < manifest.tensors.size(); ++tensor) {
    const float* first = workers[worker].client.replica().tensor(tensor).*array;
    values.insert(values.end(), first, first + manifest.tensors[tensor].size());
  }
  return values;
}

}  // namespace weir
