#include "peer/relay/relay.h"

#include "common/protocol/ending.h"
#include "common/protocol/negotiation.h"

namespace weir {
namespace {

Job RelayJob(Job job, Placement placement) {
  job.relaying = true;
  job.cluster.relay.reset();
  job.training.optimizer.placement = placement;
  return job;
}

}  // namespace

// With these placements, the sum goes to a residual and the replica has no local weights.
Relay::Relay(const Job& job, uint64_t id, const Identity& identity, CpuDevice& device)
    : summing_job_(RelayJob(job, Placement::kWorker)),
      copying_job_(RelayJob(job, Placement::kShard)),
      hello_(HelloFor(job)),
      device_(device) {
  hello_.id = id;
  hello_.identity = identity;
  hello_.from_relay = true;
}

void Relay::Handle(const Envelope& envelope, double now) {
  if (outcome_) return;
  const auto& [peer, message, arrived] = envelope;
  const auto route =
      std::ranges::find_if(routes_, [&](const auto& each) { return each->has(envelope.peer); });
  if (peer < kFirstCaller) {
    OnShard(static_cast<int>(peer), envelope);
  } else if (route != routes_.end()) {
    (*route)->OnWorker(peer, message, now);
  } else if (const auto* hello = std::get_if<Hello>(&message)) {
    OnHello(peer, *hello);
  } else if (!EndsLink(message)) {
    outbox_.Send(peer, End{End::Kind::kBusy, "it did not begin with Hello"});
  }
  Advance(now);
}

Status Relay::CheckCaller(const Hello& hello) const {
  if (hello.from_shard || hello.from_relay)
    return Invalid("it has called a relay, which takes only workers; check cluster.servers");
  WEIR_TRY(CheckSupport(hello, hello_, "the relay"));
  if (!hello.features.supported.contains(kRelays))
    return Invalid("it is too old to go through a relay; upgrade Weir there");
  if (const auto difference = FirstDifference(hello, hello_, "the relay"))
    return Invalid("its job differs: {}", *difference);
  if (hello.shard < 0 || hello.shard >= summing_job_.cluster.shards)
    return Invalid("the job has no shard {}", hello.shard);
  return hello.manifest ? Validate(*hello.manifest) : OkStatus();
}

void Relay::OnHello(PeerId peer, const Hello& hello) {
  if (const Status fits = CheckCaller(hello); !fits.ok()) {
    const std::string text = fmt::format("refused {}: {}", hello.identity.name, Reason(fits));
    if (std::exchange(refusal_, text) != text) outbox_.Warn(text);
    return outbox_.Send(peer, MakeEnd(End::Kind::kRefused, fits));
  }
  if (!manifest_ && hello.manifest) UseModel(hello.manifest, "");
  if (outcome_ || routes_.empty())
    return outbox_.Send(peer, End{End::Kind::kBusy, "it does not know the model yet"});
  routes_[hello.shard]->AddWorker(peer, hello);
}

// The first worker's model may be wrong. Only the coordinator knows, so the relay starts again if
// it accepts a worker with another model, or if the shards' weights do not fit.
void Relay::UseModel(std::optional<Manifest> manifest, const std::string& reason) {
  for (PeerId shard = 0; shard < routes_.size(); ++shard) {
    if (routes_[shard]->linked()) closing_.insert(shard);
    routes_[shard]->EndLink(Lost{reason});
    routes_[shard]->EndWorkers(Lost{reason});
  }
  if (!routes_.empty()) outbox_.Warn("starting again, because " + reason);
  routes_.clear();
  replica_.reset();
  manifest_ = std::move(manifest);
  if (!manifest_) return;
  if (const Status made = MakeRoutes(*manifest_); !made.ok()) {
    routes_.clear();
    Finish(made, {End::Kind::kBusy});
  }
}

Status Relay::MakeRoutes(const Manifest& manifest) {
  WEIR_ASSIGN(replica_, Replica::Create(copying_job_, manifest, device_));
  for (int shard = 0; shard < summing_job_.cluster.shards; ++shard) {
    WEIR_ASSIGN(routes_.emplace_back(), ShardRoute::Create(summing_job_, manifest, hello_, shard,
                                                           replica_.value(), device_, outbox_));
  }
  return OkStatus();
}

void Relay::OnShard(int shard, const Envelope& envelope) {
  const auto name = [&] { return summing_job_.cluster.DescribeShard(shard); };
  const Message& message = envelope.message;
  const auto* lost = std::get_if<Lost>(&message);
  if (closing_.contains(shard)) {
    if (lost != nullptr) closing_.erase(shard);
  } else if (lost != nullptr) {
    if (routes_[shard]->open()) outbox_.Warn(fmt::format("lost {}: {}", name(), lost->reason));
    routes_[shard]->OnLost("the relay has lost " + name());
  } else if (const auto* bundle = std::get_if<Bundle>(&message)) {
    OnBundle(shard, *bundle, envelope.arrived);
  } else if (const auto* end = std::get_if<End>(&message)) {
    OnEnd(shard, *end);
  } else {
    Finish(WithCause(Cause::kMissingFeature,
                     Invalid("{} does not support relays; upgrade Weir there", name())),
           {End::Kind::kBusy});
  }
}

void Relay::OnBundle(int shard, const Bundle& bundle, double arrived) {
  has_served_ = true;
  ShardRoute& route = *routes_[shard];
  std::vector<Envelope> envelopes = route.Unpack(bundle);
  std::optional<Manifest> accepted;
  for (const auto& [peer, message, unused] : envelopes) {
    if (const auto* membership = std::get_if<Membership>(&message)) {
      for (const auto& each : routes_) each->OnMembership(*membership);
    }
    const Hello* hello = std::holds_alternative<RunInfo>(message) ? route.HelloOf(peer) : nullptr;
    if (hello != nullptr && hello->manifest &&
        FirstDifference(*hello->manifest, manifest_.value(), ""))
      accepted = hello->manifest;
  }
  const Status fits = route.OnShard(std::move(envelopes), arrived);
  if (accepted) return UseModel(accepted, "the job's model differs from its first worker's");
  if (!fits.ok()) UseModel(std::nullopt, "the job's weights do not fit its own: " + Reason(fits));
}

// A relay that has served keeps calling when it is refused, because its workers may hold the only
// copy of the weights.
void Relay::OnEnd(int shard, const End& end) {
  const std::string name = summing_job_.cluster.DescribeShard(shard);
  if (end.kind == End::Kind::kFinished || end.kind == End::Kind::kFailed)
    return Finish(OutcomeOf(end, name, "this relay"), end);
  if (end.kind == End::Kind::kRefused || end.kind == End::Kind::kUnfit) {
    const Status refused = OutcomeOf(end, name, "relay " + hello_.identity.name);
    if (!has_served_) return Finish(refused, {End::Kind::kBusy});
    if (std::exchange(refusal_, Reason(refused)) != Reason(refused)) outbox_.Warn(refusal_);
  }
  if (end.cause == Cause::kSlowLink) routes_[shard]->EndWorkers(end);
  outbox_.Cut(shard, "it has left");
}

void Relay::Advance(double now) {
  if (outcome_ || routes_.empty() || !closing_.empty()) return;
  for (const auto& [shard, block] : replica_.value().TakeMismatches()) {
    routes_[shard]->copy().Refetch(block);
    outbox_.Warn("a block of the relay's weights did not match its checksum and is fetched again");
  }
  for (const auto& route : routes_) {
    if (const Status advanced = route->Advance(now); !advanced.ok())
      return Finish(advanced, {End::Kind::kBusy});
  }
}

void Relay::Tick(double now) {
  Advance(now);
  if (outcome_) return;
  const std::string whom = WaitingFor();
  if (whom.empty()) deadline_.Reset();
  deadline_.Advance(now);
  if (const std::optional<std::string> note = deadline_.Note(whom)) outbox_.Tell(*note);
  if (const Status in_time = deadline_.Check(summing_job_.cluster.start_timeout_seconds, whom);
      !in_time.ok())
    Finish(in_time, {End::Kind::kBusy});
}

void Relay::Leave() {
  if (!outcome_) Finish(ToldToLeave(), {End::Kind::kBusy});
}

void Relay::Finish(const Status& outcome, const End& for_workers) {
  for (const auto& route : routes_) {
    route->EndLink(MakeEnd(End::Kind::kLeaving, outcome));
    route->EndWorkers(for_workers);
  }
  outcome_ = outcome;
}

// Once it is linked, the coordinator's deadline applies.
std::string Relay::WaitingFor() const {
  std::vector<std::string> unreached;
  for (size_t shard = 0; shard < routes_.size(); ++shard) {
    if (routes_[shard]->unreached()) unreached.push_back(summing_job_.cluster.DescribeShard(shard));
  }
  if (!unreached.empty()) return Join(unreached);
  return routes_.empty() || !routes_[0]->open() ? "a worker" : "";
}

std::vector<std::pair<Identity, Report>> Relay::workers() const {
  if (routes_.empty()) return {};
  return routes_[0]->workers();
}

TrainingMeasures Relay::Measures() const {
  if (routes_.empty()) return {};
  const PushAggregator& aggregator = routes_[0]->aggregator();
  return {.steps = aggregator.sums(),
          .samples = aggregator.samples(),
          .compression = aggregator.shard().stats()};
}

}  // namespace weir
