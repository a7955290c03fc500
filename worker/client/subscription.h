#pragma once

#include <set>

#include "common/protocol/calling.h"
#include "common/protocol/fetch_window.h"
#include "common/protocol/update_log.h"
#include "worker/client/replica.h"

namespace weir {

// Keeps the replica's blocks of one shard equal to that shard's, by applying its updates, and
// catches up after a lost link. When the shard restarts without weights, this sends it the blocks.
class Subscription {
 public:
  // `replica` and `outbox` must outlive the subscription.
  Subscription(int shard, Replica& replica, std::vector<Envelope>& outbox);

  // Sets the version to a checksum of the blocks, for first weights that are not from the seed.
  void NameFirstWeights();

  // Sends `hello`, with the version of these blocks, if the shard has to be called now. Call it
  // several times a second.
  void Call(const std::function<Hello()>& hello, double now);
  void OnLost();

  Status OnSubscribeReply(const SubscribeReply& subscribe_reply);

  // These fail if the shard has broken the protocol.
  Status OnReplay(const Replay& replay);
  Status OnPiece(const Piece& piece);
  Status OnUpdate(const Update& update, double arrived);
  Status OnBlockData(const BlockData& data);
  Status OnFetch(const Fetch& fetch);
  void OnFetchLog(const FetchLog& fetch);
  void OnLinkTest(const LinkTest& test, double arrived);

  // Fetches a block that did not match its checksum. Returns false if it is on its way already.
  bool Refetch(size_t block);

  // Whether both ends of the latest link support the feature.
  bool supports(const std::string& feature) const { return features_.contains(feature); }
  bool linked() const { return reconnect_.linked(); }
  bool subscribed() const { return target_.has_value(); }
  // Whether every block is at version(), and updates arrive.
  bool current() const { return target_ && version_ >= *target_ && !downloading_; }
  // Whether the shard is still testing the link.
  bool on_trial() const { return on_trial_; }
  bool whole() const { return missing_.empty(); }
  const Version& version() const { return version_; }
  const UpdateLog& log() const { return log_; }
  // The final barrier that the last update named, or 0.
  uint64_t final_barrier() const { return final_barrier_; }

 private:
  Status Apply(const Version& next, const Payload& rest, const DecodedDeltas& decoded = nullptr);
  void DropPieces();
  void Count(const Payload& payload);
  void AskMore();
  void TellIfCurrent();
  Status SkipBlocksAtHand(const std::vector<Checksum>& checksums);
  void Send(Message message) {
    outbox_->push_back({static_cast<PeerId>(shard_), std::move(message)});
  }

  int shard_;
  Replica* replica_;
  std::vector<Envelope>* outbox_;
  ReconnectTimer reconnect_;
  std::optional<Version> target_;  // the SubscribeReply's, on the present link
  Features features_;
  Version version_;
  UpdateLog log_;
  std::vector<Payload> pieces_;  // of the next update
  uint64_t final_barrier_ = 0;
  int64_t unreported_bytes_ = 0;  // applied since the last Applied

  // The blocks to download. Updates are applied to them too, which is harmless because the download
  // overwrites each of them.
  std::set<size_t> missing_;
  std::set<size_t> asked_;
  FetchWindow window_;
  bool downloading_ = false;

  bool on_trial_ = false;
  bool told_current_ = false;           // during this trial
  std::optional<double> timing_began_;  // when the LinkTest before the next update arrived
};

}  // namespace weir
