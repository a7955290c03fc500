// Generates load for a job's shards. It runs all of the job's workers in one process, and they use
// the real protocol.
//
//   load JOB [--pace=SECONDS] [--pushes=FOLDER] [--relay=HOST:PORT...] [key.path=VALUE...]
//
// It first trains the job's model for a few steps and keeps the pushes, or reads those in FOLDER.
// Each generated worker then answers every lease with one of those, after sleeping for SECONDS. It
// reads updates without applying them. With relays, the workers go through them in turn.
#include <absl/strings/strip.h>

#include <thread>

#include "bench/capacity/recording.h"
#include "bench/support/bench_program.h"
#include "common/base/process.h"
#include "common/job/plan.h"
#include "common/protocol/ending.h"
#include "common/rpc/grpc_transport.h"
#include "common/rpc/tls/credentials.h"

namespace weir {
namespace {

// Sends the messages that a Client would. It supports only a new job without faults.
class GeneratedWorker {
 public:
  GeneratedWorker(const Job& job, const Recording& recording, int index, double pace)
      : job_(job),
        recording_(recording),
        index_(index),
        pace_(pace),
        hello_{.id = UniqueId(),
               .settings = AgreedSettings(job),
               .manifest = recording.manifest,
               .identity = {fmt::format("generated-{}", index), HostName()},
               .whole = true,
               .features = job.features},
        transport_(job),
        shards_(job.cluster.shards) {
    transport_.AllowPayloads(recording.manifest);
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
    bool pipelines = false;
    std::optional<Update> last;  // the latest update since this worker was admitted
    int64_t unreported_bytes = 0;
  };

  void Handle(PeerId shard, const Message& message) {
    if (const auto* update = std::get_if<Update>(&message)) {
      OnUpdate(shard, *update);
    } else if (const auto* piece = std::get_if<Piece>(&message)) {
      Count(shard, piece->payload);
    } else if (const auto* fetch = std::get_if<Fetch>(&message)) {
      // A relay asks for the weights. An empty answer makes it download them from the shard.
      transport_.Send({shard, BlockData{.block = fetch->block}});
    } else if (const auto* run_info = std::get_if<RunInfo>(&message)) {
      hello_.run_id = run_info->run_id;
      hello_.manifest.reset();
      for (hello_.shard = 1; hello_.shard < job_.cluster.shards; ++hello_.shard)
        transport_.Send({static_cast<PeerId>(hello_.shard), hello_});
    } else if (const auto* subscribe_reply = std::get_if<SubscribeReply>(&message)) {
      shards_[shard].term = subscribe_reply->version.term;
      shards_[shard].pipelines = subscribe_reply->features.contains(kPipeline);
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

  void Count(PeerId shard, const Payload& payload) {
    int64_t& bytes = shards_[shard].unreported_bytes;
    bytes += BacklogBytes(payload);
    if (bytes >= kAppliedNoticeBytes) transport_.Send({shard, Applied{std::exchange(bytes, 0)}});
  }

  void OnUpdate(PeerId shard, const Update& update) {
    Count(shard, update.payload);
    if (update.incarnation != kIncarnation) return;
    shards_[shard].last = update;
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
    const int64_t step = ++step_.value();
    if (lease.count > 0) std::this_thread::sleep_for(std::chrono::duration<double>(pace_));
    const std::vector<RecordedPush>& recorded =
        recording_.pushes[(step * job_.cluster.workers + index_) % recording_.pushes.size()];
    if (lease.count > 0) SendPieces(step, recorded);
    Push push{.incarnation = kIncarnation, .step = step, .samples = lease.count, .loss = 1};
    for (PeerId shard = 0; shard < shards_.size(); ++shard) {
      const RecordedPush& own = recorded[shard];
      if (lease.count > 0)
        push.payload = shards_[shard].pipelines ? own.parts.back().second : own.interleaved;
      transport_.Send({shard, push});
    }
  }

  // Every shard gets its first piece before any gets its second.
  void SendPieces(int64_t step, const std::vector<RecordedPush>& recorded) {
    size_t most = 0;
    for (const RecordedPush& push : recorded) most = std::max(most, push.parts.size());
    for (size_t part = 0; part < most; ++part) {
      for (PeerId shard = 0; shard < shards_.size(); ++shard) {
        if (!shards_[shard].pipelines || part + 1 >= recorded[shard].parts.size()) continue;
        const auto& [first, payload] = recorded[shard].parts[part];
        transport_.Send({shard, Piece{first, kIncarnation, step, 0, 0, payload}});
      }
    }
  }

  const Job& job_;
  const Recording& recording_;
  int index_;
  double pace_;
  Hello hello_;
  GrpcTransport transport_;
  std::vector<ShardView> shards_;
  std::deque<Lease> leases_;
  std::optional<int64_t> step_;  // the last step that was pushed
  std::optional<Status> outcome_;
};

Status Run(const std::vector<std::string>& words) {
  if (words.empty() || words[0].starts_with("-"))
    return Invalid(
        "usage: load JOB [--pace=SECONDS] [--pushes=FOLDER] [--relay=HOST:PORT...] [KEY=VALUE...]");
  double pace = 0;
  std::string folder;
  std::vector<Address> relays;
  std::vector<std::string> overrides;
  for (absl::string_view word : std::span(words).subspan(1)) {
    if (absl::ConsumePrefix(&word, "--pace=")) {
      pace = std::strtod(std::string(word).c_str(), nullptr);
    } else if (absl::ConsumePrefix(&word, "--pushes=")) {
      folder = std::string(word);
    } else if (absl::ConsumePrefix(&word, "--relay=")) {
      WEIR_ASSIGN(relays.emplace_back(), Address::Parse(std::string(word)));
    } else {
      overrides.emplace_back(word);
    }
  }
  WEIR_ASSIGN(const Job job, LoadJob(words[0], overrides));
  WEIR_TRY(CheckSecurity(job));
  if (job.scripted || job.training.optimizer.placement != Placement::kWorker)
    return Invalid("the job needs a built-in model, with the optimizer on the workers");
  if (job.cluster.servers.empty()) return Invalid("cluster.servers has to list addresses");
  WEIR_ASSIGN(const Recording recording,
              folder.empty() ? RecordTraining(job) : ReadRecording(job, folder));
  std::vector<Job> jobs(std::max<size_t>(relays.size(), 1), job);
  for (size_t i = 0; i < relays.size(); ++i) jobs[i].cluster.relay = relays[i];
  std::vector<Status> outcomes(job.cluster.workers);
  {
    std::vector<std::jthread> threads;
    threads.reserve(outcomes.size());
    for (int i = 0; i < job.cluster.workers; ++i)
      threads.emplace_back([&, i] {
        outcomes[i] = GeneratedWorker(jobs[i % jobs.size()], recording, i, pace).Run();
      });
  }
  for (const Status& outcome : outcomes) WEIR_TRY(outcome);
  return OkStatus();
}

}  // namespace
}  // namespace weir

int main(int count, char** words) { return weir::RunBenchProgram(count, words, weir::Run); }
