#include "tests/sim/audit.h"

#include <cstring>

#include "common/params/codec/codec.h"
#include "tests/support/fixtures.h"

namespace weir::sim {
namespace {

template <typename... Args>
void Expect(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

std::string ReplicaOf(const Worker& worker, int shard) {
  return worker.client->replica().store().Read(shard, ArrayKind::kWeights);
}

}  // namespace

Manifest Audit::MakeManifest(const Job& job, int64_t samples) {
  Manifest manifest{.samples = samples, .test_samples = 1};
  for (int shard = 0; shard < job.cluster.shards; ++shard)
    manifest.tensors.push_back({std::to_string(shard), {kMostPushes}});
  if (job.scripted) manifest = {.tensors = manifest.tensors, .metadata = {{"format", "pt"}}};
  return manifest;
}

Audit::Audit(Simulation& simulation)
    : simulation_(simulation),
      ever_aggregated_(simulation.job.cluster.shards),
      recovered_(ever_aggregated_.size()),
      newest_(ever_aggregated_.size()) {}

void Audit::OnSend(Process& from, Envelope& envelope) {
  NotePath(from, envelope.message);
  if (const auto* membership = std::get_if<Membership>(&envelope.message);
      membership != nullptr && membership->version > membership_.version)
    membership_ = *membership;
  if (auto* push = std::get_if<Push>(&envelope.message))
    OnPush(static_cast<Worker&>(from), envelope.peer, *push);
}

void Audit::NotePath(const Process& from, const Message& message) {
  const bool from_worker = std::ranges::any_of(
      simulation_.workers, [&](const Worker& worker) { return &worker == &from; });
  if (const auto* subscribe_reply = std::get_if<SubscribeReply>(&message);
      subscribe_reply != nullptr && subscribe_reply->download)
    paths.insert("download");
  if (const auto* replay = std::get_if<Replay>(&message); replay != nullptr && replay->payload)
    paths.insert(from_worker ? "log from a worker" : "replay");
  if (const auto* end = std::get_if<End>(&message);
      end != nullptr && end->reason.starts_with("the process that runs"))
    paths.insert("place taken");
}

void Audit::OnPush(Worker& worker, PeerId shard, Push& push) {
  const auto [entry, first] = pushes_.try_emplace({worker.id, push.incarnation, push.step});
  Expect(first == (shard == 0), "step {} was pushed again", push.step);
  if (first) CheckStaleness(worker, push);
  if (push.samples == 0) return;
  if (first) {
    entry->second = leases_.size();
    leases_.push_back(push.used.empty() ? worker.leases.back() : push.used[0]);
    Expect(leases_.size() < kMostPushes, "the job repeats itself without end");
  }
  std::string payload;
  AppendDelta({.entries = {2 * static_cast<uint32_t>(entry->second.value())}, .magnitude = 1},
              kMostPushes, payload);
  push.payload = MakePayload(payload);
}

// The replica has not changed since the step began. Seats never come back, so one that is in the
// newest roster has been there since its first step.
void Audit::CheckStaleness(const Worker& worker, const Push& push) {
  if (std::ranges::none_of(membership_.participants, [&](const Participant& participant) {
        return participant.worker == worker.id && participant.incarnation == push.incarnation;
      })) {
    paths.insert("push without a seat");
    return;
  }
  const ConsistencySpec& consistency = simulation_.job.consistency;
  for (const Participant& participant : membership_.participants) {
    const bool own = participant.worker == worker.id;
    const int64_t step = push.step - consistency.window();
    if (step < participant.first || (!own && consistency.mode == Mode::kAsync)) continue;
    const auto found = pushes_.find({participant.worker, participant.incarnation, step});
    Expect(found != pushes_.end(), "step {} began before another worker had pushed step {}",
           push.step, step);
    for (int shard = 0; found->second && shard < simulation_.job.cluster.shards; ++shard) {
      Expect(worker.client->replica().tensor(shard).job_weights[*found->second] == 1,
             "step {} began without a push for step {} from shard {}", push.step, step, shard);
    }
  }
}

void Audit::Record(int shard, const Version& version, std::string_view weights) {
  std::array<float, kMostPushes> values{};
  std::memcpy(values.data(), weights.data(), sizeof(values));
  Aggregated aggregated;
  for (size_t i = 0; i < leases_.size(); ++i) {
    if (values[i] != 0)
      Expect(values[i] == 1, "push {} counts {} times on shard {}", i, values[i], shard),
          aggregated.set(i);
  }
  Expect(states_.try_emplace({shard, version}, aggregated).first->second == aggregated,
         "two copies of shard {} differ at update {}", shard, version.number);
  ever_aggregated_[shard] |= aggregated;
  newest_[shard] = std::max(newest_[shard], version);
}

void Audit::AfterServer(Server& server) {
  const Publisher* publisher = server.node->shard().publisher();
  if (publisher == nullptr) return;
  const Version version = publisher->version();
  const uint64_t generation_before = newest_[server.index].generation;
  const Version before = std::exchange(checked_[{&server, server.index}], version);
  if (before == version) return;
  Record(server.index, version,
         Bytes(Must(server.node->ReadBlock(Must(server.node->Describe()).run_id, server.index))));
  if (before.term == version.term) return;
  if (version.term != version.generation) {
    paths.insert(server.index == 0 ? "shard 0 recovers" : "another shard recovers");
    recovered_[server.index] = true;
  } else if (version.number > 0) {
    paths.insert(before.term != 0 ? "return to a checkpoint" : "resume");
  }
  if (before.term == 0)
    CheckNothingLost(server, version,
                     version.term == version.generation ? generation_before : version.generation);
}

void Audit::CheckNothingLost(const Server& server, const Version& version, uint64_t generation) {
  if (server.started < excused_until_ || (disk_lost && version.term == version.generation)) return;
  for (const Worker& worker : simulation_.workers) {
    const Subscription& held = worker.client->subscription(server.index);
    if (!worker.alive || !held.whole() || held.version().generation != generation ||
        generation == 0 || held.version().term == version.term)
      continue;
    // The whole job may go back if any shard's weights are gone.
    bool has_all = true;
    for (int shard = 0; shard < simulation_.job.cluster.shards; ++shard) {
      const Subscription& other = worker.client->subscription(shard);
      has_all = has_all && other.whole() && other.version().generation == held.version().generation;
    }
    if (version.term == version.generation && !has_all) continue;
    const Aggregated lost =
        states_[{server.index, held.version()}] & ~states_[{server.index, version}];
    Expect(lost.none(), "shard {} has lost {} pushes that worker {} holds", server.index,
           lost.count(), worker.index);
  }
}

void Audit::AfterWorker(Worker& worker) {
  Expect(worker.client->checksum_mismatches() == 0, "a checksum did not match");
  for (int shard = 0; shard < simulation_.job.cluster.shards; ++shard) {
    const Subscription& held = worker.client->subscription(shard);
    if (held.whole() && std::exchange(checked_[{&worker, shard}], held.version()) != held.version())
      Record(shard, held.version(), ReplicaOf(worker, shard));
  }
}

// A shard that has recovered may have lost what only the dead held, but it did once fold it.
void Audit::CheckFinished() {
  const uint64_t generation = simulation_.coordinator().bootstrap().run_info().generation;
  const int64_t total = simulation_.coordinator().status().total_samples;
  for (int shard = 0; shard < simulation_.job.cluster.shards; ++shard) {
    const Aggregated& aggregated =
        recovered_[shard]
            ? ever_aggregated_[shard]
            : std::prev(states_.lower_bound({shard, Version{generation + 1}}))->second;
    std::vector<bool> trained(total);
    for (size_t i = 0; i < leases_.size(); ++i) {
      if (aggregated[i]) std::fill_n(trained.begin() + leases_[i].begin, leases_[i].count, true);
    }
    const int64_t skipped = std::find(trained.begin(), trained.end(), false) - trained.begin();
    // Scripts that have closed cannot make up for a later loss, and then the job has to say so.
    if (skipped < total && simulation_.Said("may be unused")) {
      paths.insert("loss after closing");
      continue;
    }
    Expect(skipped == total, "shard {} has no push for sample {}", shard, skipped);
  }
}

}  // namespace weir::sim
