#include "common/rpc/link.h"

#include "common/base/text.h"

namespace weir {
namespace {

// Payloads are sent in pieces of this size. Each piece shows that the sender is alive, so a long
// message on a slow link does not cause a timeout.
constexpr size_t kPieceBytes = size_t{256} << 10;

// This is well below one second, the shortest cluster.worker_timeout. It does not follow the job's
// own timeout, because a peer may have a different one.
constexpr double kHeartbeatSeconds = 0.25;

int64_t BytesOnStream(const v1::Frame& frame) {
  constexpr int64_t kGrpcPrefixBytes = 5;
  return static_cast<int64_t>(frame.ByteSizeLong()) + kGrpcPrefixBytes;
}

// The limit on a link's queue, in payloads of the model's size. A peer that follows the protocol
// stays below it, because at most one window of pushes is unacknowledged.
constexpr int64_t kMostQueuedPayloads = 102;

int64_t SizeOf(Message& message) {
  const Payload* payload = PayloadOf(message);
  return BacklogBytes(payload != nullptr ? *payload : nullptr);
}

}  // namespace

void Link::Open() {
  BeginRead(&in_);
  {
    const absl::MutexLock lock(&mutex_);
    open_ = true;
  }
  WriteNext();
}

void Link::Send(Message message) {
  bool overfull = false;
  {
    const absl::MutexLock lock(&mutex_);
    if (closing_ || broken_) return;
    closing_ = std::holds_alternative<End>(message);
    queued_bytes_ += SizeOf(message);
    queue_.push_back(std::move(message));
    overfull =
        queued_bytes_ > 4 * kMaxBacklogBytes +
                            kMostQueuedPayloads * static_cast<int64_t>(transport_.payload_limit_);
  }
  overfull ? Cut("it does not read what is sent to it") : WriteNext();
}

void Link::Close() {
  {
    const absl::MutexLock lock(&mutex_);
    closing_ = true;
  }
  WriteNext();
}

void Link::Cut(const std::string& reason) {
  {
    const absl::MutexLock lock(&mutex_);
    ReportLoss(reason);
    broken_ = true;
    if (!done_) Cancel();
  }
  WriteNext();
}

void Link::Refuse(const std::string& reason) {
  {
    const absl::MutexLock lock(&mutex_);
    if (!lost_) transport_.Deliver({peer_, End{End::Kind::kRefused, reason}});
  }
  Cut(reason);
}

void Link::CheckLiveness(double now, double silence_seconds) {
  const double silent = silence_.Advance(now);
  if (heard_.exchange(false)) {
    silence_.Reset();
  } else if (silent > silence_seconds) {
    return Cut(
        fmt::format("silent for {} (cluster.worker_timeout)", HumanSeconds(silence_seconds)));
  }
  {
    const absl::MutexLock lock(&mutex_);
    if (writing_ || now - last_write_ < kHeartbeatSeconds) return;
    heartbeat_due_ = true;
  }
  WriteNext();
}

void Link::WriteNext() {
  absl::ReleasableMutexLock lock(&mutex_);
  if (!open_ || writing_ || ended_) return;
  if (broken_ || (dialled_ && closing_ && queue_.empty())) {
    ended_ = true;
    queue_.clear();
    lock.Release();
    return EndWrites();
  }
  if (!FillFrame()) return;
  writing_ = true;
  lock.Release();
  BeginWrite(&out_);
}

bool Link::FillFrame() {
  if (queue_.empty() && !heartbeat_due_) return false;
  heartbeat_due_ = false;
  last_write_ = Now();
  out_.Clear();
  if (queue_.empty()) return true;

  Message& message = queue_.front();
  if (!sent_of_front_) WriteBody(message, out_);
  const Payload* payload = PayloadOf(message);
  const std::string_view bytes = payload != nullptr ? Bytes(*payload) : "";
  const std::string_view piece = bytes.substr(sent_of_front_.value_or(0), kPieceBytes);
  out_.mutable_payload()->assign(piece);
  sent_of_front_ = sent_of_front_.value_or(0) + piece.size();
  out_.set_more(*sent_of_front_ < bytes.size());
  if (!out_.more()) {
    queued_bytes_ -= SizeOf(message);
    queue_.pop_front();
    sent_of_front_.reset();
  }
  const int64_t size = BytesOnStream(out_);
  transport_.sent_ += size;
  if (dialled_) transport_.dialled_sent_ += size;
  return true;
}

void Link::WriteDone(bool ok) {
  {
    const absl::MutexLock lock(&mutex_);
    writing_ = false;
    broken_ = broken_ || !ok;
  }
  WriteNext();
}

void Link::ReadDone(bool ok) {
  if (!ok) {
    {
      const absl::MutexLock lock(&mutex_);
      broken_ = true;
    }
    return WriteNext();
  }
  reached_ = true;
  heard_ = true;
  if (const Status assembled = Assemble(); !assembled.ok()) return Cut(Reason(assembled));
  BeginRead(&in_);
}

Status Link::Assemble() {
  if (IsHeartbeat(in_) && !continues_) return OkStatus();
  const int64_t size = BytesOnStream(in_);
  transport_.received_ += size;
  if (dialled_) transport_.dialled_received_ += size;
  if (partial_payload_.size() + in_.payload().size() > transport_.payload_limit_) {
    return Failed("it sent a message larger than the model");
  }
  if (continues_) {
    partial_payload_ += in_.payload();
  } else {
    WEIR_ASSIGN(partial_, ReadBody(in_));
    partial_payload_ = std::move(*in_.mutable_payload());
    // The messages on one link have similar sizes. Growing the string by doubling would copy each
    // payload twice.
    if (in_.more()) partial_payload_.reserve(longest_payload_);
  }
  continues_ = in_.more();
  if (continues_ || !partial_) return OkStatus();

  longest_payload_ = std::max(longest_payload_, partial_payload_.size());
  if (Payload* payload = PayloadOf(*partial_))
    *payload = MakePayload(std::exchange(partial_payload_, {}));
  partial_payload_.clear();
  const absl::MutexLock lock(&mutex_);
  if (lost_ || transport_.Deliver({peer_, std::move(*partial_), Now()})) return OkStatus();
  return Failed("it sends faster than its messages can be handled");
}

void Link::ReportLoss(const std::string& reason) {
  if (!std::exchange(lost_, true)) transport_.Deliver({peer_, Lost{reason}});
}

void Link::Done(const std::string& reason) {
  {
    const absl::MutexLock lock(&mutex_);
    done_ = true;
    ReportLoss(reason);
  }
  transport_.Forget(this);
}

}  // namespace weir
