#include "selftest/local_cluster.h"

#include <condition_variable>
#include <future>
#include <mutex>

#include "selftest/probe.h"
#include "selftest/servers.h"
#include "worker/cpu/cpu_layers.h"
#include "worker/train/trainer.h"

namespace weir {
namespace {

// The state that all worker threads share. `mutex` guards it.
struct Shared {
  explicit Shared(const Job& job) : servers(job), inboxes(job.cluster.workers) {}

  void Post(const std::vector<Servers::Reply>& replies) {
    for (const Servers::Reply& reply : replies) inboxes[reply.worker].push_back(reply.envelope);
    if (!replies.empty()) arrived.notify_all();
  }

  std::mutex mutex;
  std::condition_variable arrived;
  Servers servers;
  std::vector<std::deque<Envelope>> inboxes;
};

// Connects a worker to the shards in this process. The shards do their work on the calling thread.
class LocalTransport final : public Transport {
 public:
  LocalTransport(Shared& shared, size_t worker) : shared_(shared), worker_(worker) {}

  void Send(Envelope envelope) override {
    const std::lock_guard lock(shared_.mutex);
    shared_.Post(shared_.servers.Deliver(worker_, envelope, Now()));
  }

  std::optional<Envelope> Receive(double seconds) override {
    std::unique_lock lock(shared_.mutex);
    std::deque<Envelope>& inbox = shared_.inboxes[worker_];
    shared_.Post(shared_.servers.Tick(Now()));
    shared_.arrived.wait_for(lock, std::chrono::duration<double>(seconds),
                             [&] { return !inbox.empty(); });
    if (inbox.empty()) return std::nullopt;
    Envelope envelope = std::move(inbox.front());
    inbox.pop_front();
    return envelope;
  }

  Traffic traffic() override { return {}; }

 private:
  Shared& shared_;
  size_t worker_;
};

Status Work(const Job& job, const JobData& data, Shared& shared, size_t worker,
            const OpenWorkerDevice& open, const ShardExchange::Observer& observer,
            std::vector<float>& replica) {
  WEIR_ASSIGN(TrainingDevice device,
              open ? open(worker) : OpenCpu(std::max(job.training.threads, 1)));
  WEIR_ASSIGN(
      const std::unique_ptr<Client> client,
      Client::Create(job, data.manifest, worker + 1, {std::to_string(worker)}, *device.device));
  LocalTransport transport(shared, worker);
  ShardExchange exchange(job, *client, transport, observer);
  WEIR_TRY(Train(job, data, device, exchange));
  for (size_t tensor = 0; tensor < data.manifest.tensors.size(); ++tensor) {
    const size_t size = data.manifest.tensors[tensor].size();
    replica.resize(replica.size() + size);
    device.device->Download(&replica[replica.size() - size], exchange.tensor(tensor).job_weights,
                            size * sizeof(float));
  }
  return device.device->Wait();
}

}  // namespace

LocalResult TrainInProcess(const Job& job, const JobData& data, const OpenWorkerDevice& open,
                           const ShardExchange::Observer& observer) {
  Shared shared(job);
  LocalResult result;
  result.replicas.resize(job.cluster.workers);
  std::vector<std::atomic<int64_t>> mismatches(job.cluster.workers);
  const auto observe = [&](const Client& client, const TrainingMeasures& measures) {
    if (client.checksum_mismatches() > 0) mismatches[client.slot()] = client.checksum_mismatches();
    return !observer || observer(client, measures);
  };
  std::vector<std::future<Status>> workers;
  for (size_t worker = 0; worker < result.replicas.size(); ++worker) {
    workers.push_back(std::async(std::launch::async, [&, worker] {
      Status outcome = Work(job, data, shared, worker, open, observe, result.replicas[worker]);
      const std::lock_guard lock(shared.mutex);
      // No other worker will replace this one, so the job must not wait for it.
      if (!outcome.ok()) shared.servers.node(0).coordinator()->EndJob(outcome);
      return outcome;
    }));
  }
  for (std::future<Status>& worker : workers) result.outcome.Update(worker.get());
  for (const std::atomic<int64_t>& count : mismatches) result.checksum_mismatches += count;
  const Coordinator& coordinator = *shared.servers.node(0).coordinator();
  result.outcome.Update(coordinator.outcome().value_or(Failed("the job did not end")));
  result.summary = coordinator.Summary(result.outcome);
  if (result.outcome.ok()) result.weights = shared.servers.Weights();
  return result;
}

}  // namespace weir
