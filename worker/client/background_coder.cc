#include "worker/client/background_coder.h"

#include "common/base/time.h"

namespace weir {
namespace {

constexpr int64_t kLeastWeightsForBackground = int64_t{1} << 20;
// A decoded update takes several times the memory of its payload. Past this many from one shard,
// updates wait as they came, and the training thread decodes them.
constexpr int kMostDecodedUpdates = 2;
// Past this many, messages wait in the inner transport, which has its own limit.
constexpr size_t kMostIncoming = 4096;
constexpr double kStopCheckSeconds = 0.05;

}  // namespace

bool BackgroundCoder::Helps(const Job& job, const Manifest& manifest) {
  return job.consistency.window() > 1 && manifest.parameters() >= kLeastWeightsForBackground;
}

BackgroundCoder::BackgroundCoder(Transport& inner, const BlockStore& store, int shards)
    : inner_(inner),
      store_(store),
      pools_(shards),
      decoded_(shards),
      sender_(StartHelperThread([this] { SendLoop(); })),
      receiver_(StartHelperThread([this] { ReceiveLoop(); })) {}

void BackgroundCoder::Stop() {
  {
    const absl::MutexLock lock(&mutex_);
    if (std::exchange(stopping_, true)) return;
  }
  sender_.join();
  receiver_.join();
}

void BackgroundCoder::Send(Envelope envelope) {
  const absl::MutexLock lock(&mutex_);
  if (!stopping_) outgoing_.push_back(std::move(envelope));
}

std::optional<Envelope> BackgroundCoder::NextToSend() {
  const auto has_work = [this] {
    mutex_.AssertHeld();
    return stopping_ || !outgoing_.empty();
  };
  const absl::MutexLock lock(&mutex_, absl::Condition(&has_work));
  if (outgoing_.empty()) return std::nullopt;
  Envelope envelope = std::move(outgoing_.front());
  outgoing_.pop_front();
  return envelope;
}

void BackgroundCoder::SendLoop() {
  while (std::optional<Envelope> envelope = NextToSend()) {
    if (auto* push = std::get_if<Push>(&envelope->message); push != nullptr && push->deltas) {
      Stopwatch watch;
      const BlockRange blocks = store_.blocks_of(static_cast<int>(envelope->peer));
      push->payload = MakePayload(Encode(*std::exchange(push->deltas, nullptr), blocks));
      coding_seconds_ += watch.Lap();
    }
    inner_.Send(*std::move(envelope));
  }
}

bool BackgroundCoder::AwaitRoom() {
  const auto may_go_on = [this] {
    mutex_.AssertHeld();
    return stopping_ || incoming_.size() < kMostIncoming;
  };
  const absl::MutexLock lock(&mutex_, absl::Condition(&may_go_on));
  return !stopping_;
}

// A dense update is left alone, because decoding only copies it.
bool BackgroundCoder::BeginDecoding(const Envelope& envelope) {
  const auto* update = std::get_if<Update>(&envelope.message);
  if (update == nullptr || Bytes(update->payload).empty() ||
      std::ssize(*update->payload) > store_.weights_of(static_cast<int>(envelope.peer)))
    return false;
  const absl::MutexLock lock(&mutex_);
  decoding_ = decoded_[envelope.peer] < kMostDecodedUpdates;
  return decoding_;
}

void BackgroundCoder::ReceiveLoop() {
  while (AwaitRoom()) {
    std::optional<Envelope> envelope = inner_.Receive(kStopCheckSeconds);
    if (!envelope) continue;
    bool decoded = false;
    if (BeginDecoding(*envelope)) {
      Stopwatch watch;
      auto& update = std::get<Update>(envelope->message);
      const std::shared_ptr<DeltaSet> deltas = pools_[envelope->peer].Take();
      // A malformed payload is passed on as it is, and the client reports it.
      decoded =
          Decode(*update.payload, store_.blocks_of(static_cast<int>(envelope->peer)), *deltas).ok();
      if (decoded) update.deltas = deltas;
      coding_seconds_ += watch.Lap();
    }
    const absl::MutexLock lock(&mutex_);
    decoding_ = false;
    if (decoded) ++decoded_[envelope->peer];
    incoming_.push_back(*std::move(envelope));
  }
}

std::optional<Envelope> BackgroundCoder::Receive(double seconds) {
  constexpr absl::Duration kLongestDecoding = absl::Seconds(1);
  const auto has_message = [this] {
    mutex_.AssertHeld();
    return !incoming_.empty();
  };
  const absl::MutexLock lock(&mutex_);
  if (decoding_ || seconds > 0) {
    mutex_.AwaitWithTimeout(absl::Condition(&has_message),
                            decoding_ ? kLongestDecoding : absl::Seconds(seconds));
  }
  if (incoming_.empty()) return std::nullopt;
  Envelope envelope = std::move(incoming_.front());
  incoming_.pop_front();
  if (const auto* update = std::get_if<Update>(&envelope.message); update && update->deltas)
    --decoded_[envelope.peer];
  return envelope;
}

}  // namespace weir
