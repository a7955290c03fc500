// Generates load for a job's shards. It runs all of the job's workers in one process, and they use
// the real protocol.
//
//   load JOB [key.path=VALUE...]
//
// It first trains the job's model for a few steps and keeps the pushes. Each generated worker then
// answers every lease with one of those, and reads updates without applying them.
#include <thread>

#include "bench/support/bench_program.h"
#include "common/base/process.h"
#include "common/job/plan.h"
#include "common/protocol/ending.h"
#include "common/rpc/grpc_transport.h"
#include "common/rpc/tls/credentials.h"
#include "worker/client/replica.h"
#include "worker/cpu/cpu_layers.h"
#include "worker/data/batch_source.h"
#include "worker/data/job_data.h"
#include "worker/train/network.h"

namespace weir {
namespace {

// This is a prime, so that every worker cycles through all the recorded pushes.
constexpr int64_t kRecordedSteps = 67;

using Recording = std::vector<std::vector<Payload>>;  // indexed by step, then by shard

StatusOr<Recording> Record(const Job& job, const JobData& data) {
  TrainingDevice cpu = OpenCpu(0);
  const int64_t rows = std::min(job.training.batch_size, data.manifest.samples);
  WEIR_ASSIGN(Replica replica, Replica::Create(job, data.manifest, *cpu.device));
  WEIR_ASSIGN(Network network,
              Network::Create(job.model, data.train.inputs.width, rows, job.seed, cpu));
  BatchSource batches(data.train, job.seed, rows, cpu.device->host_memory());
  std::vector<const float*> weights;
  std::vector<float*> gradients;
  for (size_t i = 0; i < data.manifest.tensors.size(); ++i) {
    weights.push_back(replica.tensor(i).weights);
    gradients.push_back(replica.tensor(i).gradient);
  }
  Recording recording;
  for (int64_t step = 0; step < kRecordedSteps; ++step) {
    const Lease lease{.begin = step * data.manifest.samples, .count = rows};
    const double* loss = network.Train(batches.Take(lease, std::nullopt), lease.begin, weights,
                                       gradients, [](auto...) {});
    WEIR_ASSIGN(recording.emplace_back(),
                replica.OptimizeAndCompress(loss, 1, job.training.optimizer.lr));
    for (int shard = 0; shard < job.cluster.shards; ++shard) {
      WEIR_TRY(replica.Apply(shard, recording.back()[shard]));
      WEIR_TRY(replica.Acknowledge(shard, 1));
    }
  }
  return recording;
}

// Sends the messages that a Client would. It supports only a new job without faults.
class GeneratedWorker {
 public:
  GeneratedWorker(const Job& job, const Manifest& manifest, const Recording& recording, int index)
      : job_(job),
        recording_(recording),
        index_(index),
        hello_{.id = UniqueId(),
               .settings = AgreedSettings(job),
               .manifest = manifest,
               .identity = {fmt::format("generated-{}", index), HostName()},
               .whole = true},
        transport_(job),
        shards_(job.cluster.shards) {
    transport_.AllowPayloads(manifest);
  }

  Status Run() {
    transport_.Send({kCoordinator, hello_});
    while (!outcome_) {
      const std::optional<Envelope> envelope =
          transport_.Receive(job_.cluster.start_timeout_seconds);
      if (!envelope) return Failed("the shards say nothing");
      Handle(envelope->peer, envelope->message);
      while (MayStep()) Step();
    }
    transport_.Close(2);
    return *outcome_;
  }

 private:
  static constexpr uint64_t kIncarnation = 1;

  struct ShardView {
    uint64_t term = 0;
    std::optional<Update> last;  // the latest update since this worker was admitted
    int64_t unreported_bytes = 0;
  };

  void Handle(PeerId shard, const Message& message) {
    if (const auto* update = std::get_if<Update>(&message)) {
      OnUpdate(shard, *update);
    } else if (const auto* run_info = std::get_if<RunInfo>(&message)) {
      hello_.run_id = run_info->run_id;
      hello_.manifest.reset();
      for (hello_.shard = 1; hello_.shard < job_.cluster.shards; ++hello_.shard)
        transport_.Send({static_cast<PeerId>(hello_.shard), hello_});
    } else if (const auto* subscribe_reply = std::get_if<SubscribeReply>(&message)) {
      shards_[shard].term = subscribe_reply->version.term;
      JoinRequest join_request{.incarnation = kIncarnation};
      for (const ShardView& each : shards_) join_request.terms.push_back(each.term);
      if (std::ranges::count(join_request.terms, 0) == 0)
        transport_.Send({kCoordinator, join_request});
    } else if (const auto* membership = std::get_if<Membership>(&message)) {
      for (PeerId other = 1; other < shards_.size(); ++other) transport_.Send({other, *membership});
      const auto participant =
          std::ranges::find(membership->participants, hello_.id, &Participant::worker);
      if (participant != membership->participants.end() && !step_) step_ = participant->first - 1;
      if (membership->barrier.final)
        transport_.Send({kCoordinator, Report{.done = membership->barrier.id}});
    } else if (const auto* end = std::get_if<End>(&message)) {
      outcome_ = OutcomeOf(*end, job_.cluster.DescribeShard(shard), hello_.identity.name);
    } else if (const auto* lost = std::get_if<Lost>(&message)) {
      outcome_ = Failed("lost {}: {}", job_.cluster.DescribeShard(shard), lost->reason);
    }
  }

  void OnUpdate(PeerId shard, const Update& update) {
    ShardView& from = shards_[shard];
    from.unreported_bytes += BacklogBytes(update.payload);
    if (from.unreported_bytes >= kAppliedNoticeBytes)
      transport_.Send({shard, Applied{std::exchange(from.unreported_bytes, 0)}});
    if (update.incarnation != kIncarnation) return;
    from.last = update;
    leases_.insert(leases_.end(), update.leases.begin(), update.leases.end());
  }

  bool MayStep() const {
    return step_ && !leases_.empty() && std::ranges::all_of(shards_, [&](const ShardView& each) {
             return each.last && *step_ - each.last->acked < job_.consistency.window() &&
                    job_.consistency.Allows(*step_ + 1, each.last->clock);
           });
  }

  void Step() {
    const Lease lease = leases_.front();
    leases_.pop_front();
    Push push{
        .incarnation = kIncarnation, .step = ++step_.value(), .samples = lease.count, .loss = 1};
    for (PeerId shard = 0; shard < shards_.size(); ++shard) {
      if (lease.count > 0)
        push.payload =
            recording_[(push.step * job_.cluster.workers + index_) % kRecordedSteps][shard];
      transport_.Send({shard, push});
    }
  }

  const Job& job_;
  const Recording& recording_;
  int index_;
  Hello hello_;
  GrpcTransport transport_;
  std::vector<ShardView> shards_;
  std::deque<Lease> leases_;
  std::optional<int64_t> step_;  // the last step that was pushed
  std::optional<Status> outcome_;
};

Status Run(const std::vector<std::string>& words) {
  if (words.empty() || words[0].starts_with("-")) return Invalid("usage: load JOB [KEY=VALUE...]");
  WEIR_ASSIGN(const Job job, LoadJob(words[0], {words.begin() + 1, words.end()}));
  WEIR_TRY(CheckSecurity(job));
  if (job.scripted || job.training.optimizer.placement != Placement::kWorker)
    return Invalid("the job needs a built-in model, with the optimizer on the workers");
  if (job.cluster.servers.empty()) return Invalid("cluster.servers has to list addresses");
  WEIR_ASSIGN(JobData data, LoadJobData(job));
  data.manifest.test_samples = 0;  // generated workers cannot evaluate
  WEIR_ASSIGN(const Recording recording, Record(job, data));
  std::vector<Status> outcomes(job.cluster.workers);
  {
    std::vector<std::jthread> threads;
    threads.reserve(outcomes.size());
    for (int i = 0; i < job.cluster.workers; ++i)
      threads.emplace_back(
          [&, i] { outcomes[i] = GeneratedWorker(job, data.manifest, recording, i).Run(); });
  }
  for (const Status& outcome : outcomes) WEIR_TRY(outcome);
  return OkStatus();
}

}  // namespace
}  // namespace weir

int main(int count, char** words) { return weir::RunBenchProgram(count, words, weir::Run); }
