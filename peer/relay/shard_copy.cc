#include "peer/relay/shard_copy.h"

namespace weir {

// A download that is broken off leaves every block missing.
ShardCopy::ShardCopy(int shard, Replica& replica)
    : shard_(shard), replica_(replica), subscription_(shard, replica, outbox_) {
  LoadFromWorker({});
  OnLost();
}

// To the subscription, the worker is a shard that sends no updates.
void ShardCopy::LoadFromWorker(const Version& version) {
  subscription_.OnSubscribeReply({version, /*download=*/true})
      .IgnoreError();  // it has no checksums
  loading_ = true;
  if (whole()) OnLost();
}

void ShardCopy::Follow(const Hello& hello, double now) {
  subscription_.Call([&] { return hello; }, now);
}

void ShardCopy::OnLost() {
  subscription_.OnLost();
  outbox_.clear();
  loading_ = false;
}

Status ShardCopy::Handle(const Message& message, double arrived) {
  if (const auto* data = std::get_if<BlockData>(&message)) {
    WEIR_TRY(subscription_.OnBlockData(*data));
    if (loading_ && whole()) OnLost();
    return OkStatus();
  }
  // Messages of a subscription that it has ended may still arrive.
  const bool begins = std::holds_alternative<SubscribeReply>(message) ||
                      std::holds_alternative<Fetch>(message) ||
                      std::holds_alternative<FetchLog>(message);
  if (loading_ || !called() || (!subscription_.subscribed() && !begins)) return OkStatus();
  if (const auto* update = std::get_if<Update>(&message)) {
    WEIR_TRY(subscription_.OnUpdate(*update, arrived));
    return replica_.FinishChecks();
  }
  if (const auto* piece = std::get_if<Piece>(&message)) return subscription_.OnPiece(*piece);
  if (const auto* replay = std::get_if<Replay>(&message)) return subscription_.OnReplay(*replay);
  if (const auto* fetch = std::get_if<Fetch>(&message)) return subscription_.OnFetch(*fetch);
  if (const auto* reply = std::get_if<SubscribeReply>(&message))
    return subscription_.OnSubscribeReply(*reply);
  if (const auto* fetch = std::get_if<FetchLog>(&message)) subscription_.OnFetchLog(*fetch);
  if (const auto* test = std::get_if<LinkTest>(&message)) subscription_.OnLinkTest(*test, arrived);
  return OkStatus();
}

std::vector<Replay> ShardCopy::Missed(const Version& from, const Version& to) const {
  std::vector<Replay> missed = subscription_.log().After(from);
  const auto last = std::ranges::find(missed, to, &Replay::to);
  missed.erase(last == missed.end() ? missed.begin() : last + 1, missed.end());
  return missed;
}

StatusOr<BlockData> ShardCopy::Read(size_t block) {
  WEIR_TRY(replica_.CheckOwner(shard_, block));
  return BlockData{.block = block,
                   .payload = MakePayload(replica_.store().Read(block, ArrayKind::kWeights))};
}

}  // namespace weir
