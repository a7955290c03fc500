#include "tests/sim/audit.h"

#include <cstring>

#include "common/base/random.h"
#include "common/params/blocks/pieces.h"
#include "common/params/codec/codec.h"
#include "tests/support/fixtures.h"

namespace weir::sim {
namespace {

template <typename... Args>
void Expect(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

// The position of the weight that the push of this number changes in this block.
size_t MarkerPosition(size_t push, size_t block) {
  return (push + 101 * block) % Audit::kMostPushes;
}

}  // namespace

Manifest Audit::MakeManifest(const Job& job, int64_t samples, int blocks_per_shard,
                             int64_t block_size) {
  Manifest manifest{.samples = samples, .test_samples = 1};
  for (int block = 0; block < blocks_per_shard * job.cluster.shards; ++block)
    manifest.tensors.push_back({std::to_string(block), {block_size}});
  if (job.scripted) manifest = {.tensors = manifest.tensors, .metadata = {{"format", "pt"}}};
  return manifest;
}

Audit::Audit(Simulation& simulation)
    : simulation_(simulation),
      blocks_(CutIntoBlocks(simulation.manifest, simulation.job.cluster.shards)),
      ever_aggregated_(simulation.job.cluster.shards),
      recovered_(ever_aggregated_.size()),
      newest_(ever_aggregated_.size()) {}

void Audit::OnSend(Process& from, Envelope& envelope) {
  NotePath(from, envelope.message);
  if (const auto* membership = std::get_if<Membership>(&envelope.message);
      membership != nullptr && membership->version > membership_.version)
    membership_ = *membership;
  if (auto* push = std::get_if<Push>(&envelope.message))
    OnPush(static_cast<Worker&>(from), static_cast<int>(envelope.peer), *push);
  if (auto* piece = std::get_if<Piece>(&envelope.message); piece != nullptr && piece->step != 0)
    OnPiece(static_cast<Worker&>(from), static_cast<int>(envelope.peer), *piece);
}

void Audit::NotePath(const Process& from, const Message& message) {
  const bool from_worker = std::ranges::any_of(
      simulation_.workers, [&](const Worker& worker) { return &worker == &from; });
  if (std::ranges::any_of(simulation_.relays,
                          [&](const RelayProcess& relay) { return &relay == &from; })) {
    if (std::holds_alternative<Replay>(message)) paths.insert("replay from a relay");
    if (std::holds_alternative<BlockData>(message)) paths.insert("download from a relay");
    if (const auto* bundle = std::get_if<Bundle>(&message);
        bundle != nullptr && bundle->summed && bundle->parts.size() > 1)
      paths.insert("sum of pushes");
    return;
  }
  if (const auto* subscribe_reply = std::get_if<SubscribeReply>(&message);
      subscribe_reply != nullptr && subscribe_reply->download)
    paths.insert("download");
  if (const auto* replay = std::get_if<Replay>(&message); replay != nullptr && replay->payload)
    paths.insert(from_worker ? "log from a worker" : "replay");
  if (const auto* fetch = std::get_if<RowFetch>(&message);
      fetch != nullptr && !fetch->since.empty())
    paths.insert("checkpoint of changed rows");
  if (const auto* rows = std::get_if<RowData>(&message);
      rows != nullptr && rows->replaces && !rows->parts.empty())
    paths.insert("copy replaced");
  if (std::holds_alternative<Piece>(message) && !from_worker) paths.insert("update in pieces");
  if (const auto* end = std::get_if<End>(&message);
      end != nullptr && end->cause == Cause::kShardTaken)
    paths.insert("shard taken");
}

size_t Audit::NumberOf(const StepKey& step) {
  const auto [entry, first] = numbers_.try_emplace(step, leases_.size());
  if (first) leases_.emplace_back();
  Expect(leases_.size() < kMostPushes, "the job repeats itself without end");
  return entry->second;
}

void Audit::OnPiece(const Worker& worker, int shard, Piece& piece) {
  const BlockRange blocks = worker.client->replica().store().blocks_of(shard);
  std::vector<EncodedDelta> found;
  Must(FindDeltas(Bytes(piece.payload), blocks.After(piece.first).sizes, found));
  const size_t number = NumberOf({worker.id, piece.incarnation, piece.step});
  const size_t end = in_pieces_[{number, shard}] = piece.first + found.size();
  piece.payload = MarkerPayload(number, shard, piece.first, end);
}

void Audit::OnPush(Worker& worker, int shard, Push& push) {
  const auto [entry, first] = pushes_.try_emplace({worker.id, push.incarnation, push.step});
  Expect(first == (shard == 0), "step {} was pushed again", push.step);
  if (first) CheckStaleness(worker, push);
  if (const float before = std::exchange(ratio_, push.ratio); before != 0 && before != ratio_)
    paths.insert("ratio changes");
  if (push.samples == 0) return;
  if (first) {
    entry->second = NumberOf(entry->first);
    leases_[*entry->second] = push.used.empty() ? worker.leases.back() : push.used[0];
  }
  const size_t number = entry->second.value();
  push.payload = MarkerPayload(number, shard, in_pieces_[{number, shard}],
                               BlocksOfShard(blocks_, shard).size());
  // With these, plain SGD on the shard subtracts exactly the sum of the pushed gradients.
  if (simulation_.job.training.optimizer.placement == Placement::kShard) push.share = push.rate = 1;
}

// The payload has the form that the job's compression gives to pushes.
Payload Audit::MarkerPayload(size_t push, int shard, size_t begin, size_t end) const {
  const Job& job = simulation_.job;
  const bool negative = job.training.optimizer.placement == Placement::kShard;
  std::string payload;
  const std::vector<size_t> ids = BlocksOfShard(blocks_, shard);
  for (const size_t id : std::span(ids).first(end).subspan(begin)) {
    const auto position = static_cast<uint32_t>(MarkerPosition(push, id));
    Delta delta;
    if (job.compression.type == CompressionType::kThreshold) {
      delta = {.entries = {2 * position + (negative ? 1 : 0)}, .magnitude = 1};
    } else {
      delta = {.values = std::vector<float>(blocks_[id].size),
               .bf16 = job.compression.type == CompressionType::kBf16};
      delta.values[position] = negative ? -1 : 1;
    }
    AppendDelta(delta, blocks_[id].size, payload);
  }
  return MakePayload(payload);
}

// The replica has not changed since the step began. An incarnation is admitted only once, so one
// that is in the newest membership has been a participant since its first step.
void Audit::CheckStaleness(const Worker& worker, const Push& push) {
  if (std::ranges::none_of(membership_.participants, [&](const Participant& participant) {
        return participant.worker == worker.id && participant.incarnation == push.incarnation;
      })) {
    paths.insert("push from a former participant");
    return;
  }
  const ConsistencySpec& consistency = simulation_.job.consistency;
  int64_t window = std::exchange(windows_[{worker.id, push.incarnation}], push.window);
  if (window == 0) window = consistency.window();
  if (window != consistency.window()) paths.insert("window changes");
  for (const Participant& participant : membership_.participants) {
    const bool own = participant.worker == worker.id;
    const int64_t step = push.step - window;
    if (step < participant.first || (!own && consistency.mode == Mode::kAsync)) continue;
    const auto found = pushes_.find({participant.worker, participant.incarnation, step});
    Expect(found != pushes_.end(), "step {} began before another worker had pushed step {}",
           push.step, step);
    for (size_t id = 0; found->second && id < blocks_.size(); ++id) {
      const float* weights = worker.client->replica().tensor(id).job_weights;
      Expect(weights[MarkerPosition(*found->second, id)] == 1,
             "step {} began without a push for step {} in block {}", push.step, step, id);
    }
  }
}

void Audit::Record(int shard, const Version& version,
                   const std::function<std::string(size_t)>& read) {
  State state;
  bool first_block = true;
  for (const size_t id : BlocksOfShard(blocks_, shard)) {
    const std::string bytes = read(id);
    state.checksum = RandomBits(state.checksum, ChecksumOf(bytes));
    std::array<float, kMostPushes> values{};
    std::memcpy(values.data(), bytes.data(), sizeof(values));
    Aggregated aggregated;
    for (size_t push = 0; push < leases_.size(); ++push) {
      const float count = values[MarkerPosition(push, id)];
      if (count == 0) continue;
      Expect(count == 1, "push {} counts {} times in block {}", push, count, id);
      aggregated.set(push);
    }
    Expect(std::cmp_equal(std::ranges::count(values, 0.0F), kMostPushes - aggregated.count()),
           "block {} has a change that no push made", id);
    const Aggregated differing =
        std::exchange(first_block, false) ? Aggregated() : aggregated ^ state.aggregated;
    for (size_t push = 0; differing.any() && push < leases_.size(); ++push) {
      if (!differing[push]) continue;
      Expect(!aggregated[push] && AllowsPieces(simulation_.job),
             "the blocks of shard {} hold different pushes at update {}", shard, version.number);
      paths.insert("part of a push");
    }
    state.aggregated = aggregated;
  }
  Expect(states_.try_emplace({shard, version}, state).first->second.checksum == state.checksum,
         "two copies of shard {} differ at update {}", shard, version.number);
  ever_aggregated_[shard] |= state.aggregated;
  newest_[shard] = std::max(newest_[shard], version);
}

void Audit::AfterServer(Server& server) {
  const Publisher* publisher = server.node->shard().publisher();
  if (publisher == nullptr) return;
  const Version version = publisher->version();
  const uint64_t generation_before = newest_[server.index].generation;
  const Version before = std::exchange(checked_[{&server, server.index}], version);
  if (before == version) return;
  Record(server.index, version, [&](size_t id) {
    const uint64_t run_id = server.node->shard().run_info().value().run_id;
    return std::string(Bytes(Must(server.node->ReadBlock(run_id, id))));
  });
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
  // Workers hold no rows, so a job with tables may go back although they have all other weights.
  const bool may_go_back = disk_lost || HasTables(simulation_.manifest.metadata);
  if (server.started < late_until_ || (may_go_back && version.term == version.generation)) return;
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
    const Aggregated lost = states_[{server.index, held.version()}].aggregated &
                            ~states_[{server.index, version}].aggregated;
    Expect(lost.none(), "shard {} has lost {} pushes that worker {} holds", server.index,
           lost.count(), worker.index);
  }
}

void Audit::AfterWorker(Worker& worker) {
  Expect(worker.client->checksum_mismatches() == 0, "a checksum did not match");
  const auto read = [&](size_t id) {
    return worker.client->replica().store().Read(id, ArrayKind::kWeights);
  };
  for (int shard = 0; shard < simulation_.job.cluster.shards; ++shard) {
    const Subscription& held = worker.client->subscription(shard);
    if (held.whole() && std::exchange(checked_[{&worker, shard}], held.version()) != held.version())
      Record(shard, held.version(), read);
  }
}

// A shard that has recovered may have lost pushes that only dead processes held, but each sample
// was aggregated once.
void Audit::CheckFinished() {
  const uint64_t generation = simulation_.coordinator().bootstrap().run_info().generation;
  const int64_t total = simulation_.coordinator().status().total_samples;
  for (int shard = 0; shard < simulation_.job.cluster.shards; ++shard) {
    const Aggregated& aggregated =
        recovered_[shard]
            ? ever_aggregated_[shard]
            : std::prev(states_.lower_bound({shard, Version{generation + 1}}))->second.aggregated;
    std::vector<bool> trained(total);
    for (size_t i = 0; i < leases_.size(); ++i) {
      if (aggregated[i]) std::fill_n(trained.begin() + leases_[i].begin, leases_[i].count, true);
    }
    const int64_t skipped = std::find(trained.begin(), trained.end(), false) - trained.begin();
    // Scripts that have closed cannot make up for a later loss, and then the job has to say so.
    if (skipped < total && simulation_.causes.contains(Cause::kSamplesUnused)) {
      paths.insert("loss after closing");
      continue;
    }
    Expect(skipped == total, "shard {} has no push for sample {}", shard, skipped);
  }
}

}  // namespace weir::sim
