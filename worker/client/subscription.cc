#include "worker/client/subscription.h"

#include "common/base/random.h"

namespace weir {

Subscription::Subscription(int shard, Replica& replica, std::vector<Envelope>& outbox)
    : shard_(shard),
      replica_(&replica),
      outbox_(&outbox),
      log_(replica.store().weights_of(shard)) {}

void Subscription::NameFirstWeights() {
  BlockStore& store = replica_->store();
  for (const size_t id : store.ids_of(shard_))
    version_.term = RandomBits(version_.term, store.Checksum(id));
}

void Subscription::Call(const std::function<Hello()>& hello, double now) {
  window_.Tick(now);
  TellIfCurrent();
  if (!reconnect_.Due(now)) return;
  Hello message = hello();
  message.shard = shard_;
  message.version = version_;
  message.whole = whole();
  Send(std::move(message));
}

void Subscription::OnLost() {
  reconnect_.Lose();
  target_.reset();
  final_barrier_ = 0;
  unreported_bytes_ = 0;
  DropPieces();
}

void Subscription::DropPieces() {
  pieces_.clear();
  replica_->DropPieces(shard_);
}

Status Subscription::OnSubscribeReply(const SubscribeReply& subscribe_reply) {
  target_ = subscribe_reply.version;
  final_barrier_ = 0;
  asked_.clear();
  DropPieces();
  features_ = subscribe_reply.features;
  on_trial_ = subscribe_reply.trial;
  told_current_ = false;
  timing_began_.reset();
  if (!subscribe_reply.download) return OkStatus();
  version_ = subscribe_reply.version;
  log_.Clear();
  const std::vector<size_t>& ids = replica_->store().ids_of(shard_);
  missing_ = {ids.begin(), ids.end()};
  WEIR_TRY(SkipBlocksAtHand(subscribe_reply.checksums));
  downloading_ = !missing_.empty();
  AskMore();
  return OkStatus();
}

Status Subscription::SkipBlocksAtHand(const std::vector<Checksum>& checksums) {
  for (const auto& [id, checksum] : checksums) {
    WEIR_TRY(replica_->CheckOwner(shard_, id));
    const Payload offered = replica_->offered().block(id);
    if (offered && ChecksumOf(*offered) == checksum) {
      WEIR_TRY(replica_->Replace(shard_, {.block = id, .payload = offered}));
    } else if (replica_->store().Checksum(id) != checksum) {
      continue;
    }
    missing_.erase(id);
  }
  return OkStatus();
}

Status Subscription::OnReplay(const Replay& replay) {
  if (!target_ || replay.from != version_ || replay.to > *target_ || !pieces_.empty())
    return Failed("it replayed an update out of turn");
  Count(replay.payload);
  return Apply(replay.to, replay.payload);
}

Status Subscription::OnPiece(const Piece& piece) {
  if (!target_ || version_ < *target_) return Failed("a piece came out of turn");
  WEIR_TRY(replica_->TakePiece(shard_, piece));
  pieces_.push_back(piece.payload);
  Count(piece.payload);
  return OkStatus();
}

void Subscription::OnLinkTest(const LinkTest& test, double arrived) {
  on_trial_ = on_trial_ && !test.passed;
  if (!test.passed) timing_began_ = arrived;
}

void Subscription::TellIfCurrent() {
  if (on_trial_ && current() && !std::exchange(told_current_, true))
    Send(LinkTiming{.number = version_.number, .current = true});
}

Status Subscription::OnUpdate(const Update& update, double arrived) {
  Version next = version_;
  next.number += Bytes(update.payload).empty() ? 0 : 1;
  if (!target_ || version_ < *target_ || update.number != next.number)
    return Failed("update {} came after {}", update.number, version_.number);
  if (next != version_) {
    WEIR_TRY(Apply(next, update.payload, update.deltas));
    if (const std::optional<double> began = std::exchange(timing_began_, std::nullopt))
      Send(LinkTiming{arrived - *began, version_.number, current()});
  }
  Count(update.payload);
  final_barrier_ = update.final;
  for (const Checksum& checksum : update.checksums) {
    if (!missing_.contains(checksum.block)) WEIR_TRY(replica_->StartCheck(shard_, checksum));
  }
  return update.final != 0 ? replica_->FinishChecks() : OkStatus();
}

Status Subscription::Apply(const Version& next, const Payload& rest, const DecodedDeltas& decoded) {
  pieces_.push_back(rest);
  WEIR_TRY(replica_->Apply(shard_, pieces_, decoded));
  log_.Append(std::exchange(version_, next), next, pieces_);
  pieces_.clear();
  return OkStatus();
}

void Subscription::Count(const Payload& payload) {
  unreported_bytes_ += BacklogBytes(payload);
  if (unreported_bytes_ >= kAppliedNoticeBytes) Send(Applied{std::exchange(unreported_bytes_, 0)});
}

Status Subscription::OnBlockData(const BlockData& data) {
  Count(data.payload);
  if (!target_ || asked_.erase(data.block) == 0) return OkStatus();
  window_.NoteAnswer(data.payload);
  WEIR_TRY(replica_->Replace(shard_, data));
  missing_.erase(data.block);
  downloading_ = downloading_ && !missing_.empty();
  AskMore();
  return OkStatus();
}

bool Subscription::Refetch(size_t block) {
  if (!missing_.insert(block).second) return false;
  AskMore();
  return true;
}

void Subscription::AskMore() {
  for (auto next = missing_.begin();
       target_ && next != missing_.end() && asked_.size() < window_.size(); ++next) {
    if (asked_.insert(*next).second) Send(Fetch{*next});
  }
}

// A shard that asks for the replica has sent no update on this link, so the blocks still have the
// version in the Hello.
Status Subscription::OnFetch(const Fetch& fetch) {
  WEIR_TRY(replica_->CheckOwner(shard_, fetch.block));
  Send(BlockData{fetch.block, ArrayKind::kWeights, fetch.tag,
                 fetch.offered
                     ? replica_->offered().block(fetch.block)
                     : MakePayload(replica_->store().Read(fetch.block, ArrayKind::kWeights))});
  return OkStatus();
}

// A shard asks before it has said which features it has, so it gets the form that all can read.
void Subscription::OnFetchLog(const FetchLog& fetch) {
  const BlockRange blocks = replica_->store().blocks_of(shard_);
  for (Replay& replay : log_.Since(fetch.since)) {
    // The log has only payloads that have been applied, so they are well-formed.
    replay.payload = MakePayload(Interleave(Bytes(replay.payload), blocks.sizes).value());
    Send(std::move(replay));
  }
}

}  // namespace weir
