#pragma once

#include <functional>
#include <map>
#include <random>

#include "selftest/servers.h"
#include "worker/client/client.h"

namespace weir {

// Drives the production Node and Client in simulated time, on one thread. One seed decides the
// delays; each link keeps its order. Gradients are made up from the lease.
class Simulation {
 public:
  struct Worker {
    Client client;
    double step_seconds = 1;
    std::vector<Lease> leases;   // begun so far
    std::vector<double> began;   // when
    std::vector<double> pushed;  // when each step ended
    double waited = 0;           // between steps, in all
    Status outcome;
    std::deque<Envelope> inbox;
    bool reported_done = false;
  };

  Simulation(Job job, int64_t samples, uint64_t seed);

  // Before Run: nothing that the worker sends reaches the shard before `time`.
  void ConnectAt(size_t worker, PeerId shard, double time) {
    last_arrival_[{worker, shard, true}] = time;
  }

  // Runs until every worker has ended; throws if that takes a million simulated seconds.
  void Run();

  // Every tensor's `array`, one after another.
  std::vector<float> Read(size_t worker, const float* TensorView::*array);

  const Job job;
  const Manifest manifest;
  CpuDevice device{1};
  Servers servers;
  std::deque<Worker> workers;

  double most_delay = 0.01;

  // Sees each message on its way to a shard. It may change it, and returns how many copies arrive.
  std::function<int(size_t worker, Envelope& envelope)> on_send;
  std::function<void(size_t worker)> on_step;  // as a step begins

 private:
  void At(double time, std::function<void()> event) { events_.emplace(time, std::move(event)); }
  double Arrival(size_t worker, PeerId shard, bool up);
  void Post(const std::vector<Servers::Reply>& replies);
  void Flush(size_t index);
  void Wake(size_t index);
  void Step(size_t index);
  void Check(size_t index, const Status& status);
  void Tick();

  std::mt19937_64 random_;
  double now_ = 0;
  std::multimap<double, std::function<void()>> events_;
  std::map<std::tuple<size_t, PeerId, bool>, double> last_arrival_;
};

}  // namespace weir
