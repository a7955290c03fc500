#pragma once

#include <absl/synchronization/mutex.h>

#include <deque>
#include <memory>

#include "common/base/time.h"
#include "common/rpc/grpc_transport.h"
#include "common/rpc/wire.h"

namespace weir {

// One Exchange stream, from either end: cuts messages into frames and joins them again, sends
// heartbeats, and tells the hub once when the peer is gone. Subclasses are gRPC's two kinds of
// reactor. Nothing here blocks, and gRPC's stream calls are made without the lock.
class Link {
 public:
  Link(GrpcTransport& transport, PeerId peer, bool dialled)
      : transport_(transport), peer_(peer), dialled_(dialled), reached_(!dialled) {}
  virtual ~Link() = default;

  PeerId peer() const { return peer_; }
  bool reached() const { return reached_; }

  // An End is the last message: the link closes once it is written.
  void Send(Message message);
  // Closes after what is queued has been written. The side that dialled closes first, which tells
  // the other that its last message arrived.
  void Close();
  // Closes at once.
  void Cut(const std::string& reason);
  // The same, as if the peer had refused this process.
  void Refuse(const std::string& reason);
  // Called by one thread, several times a second. A link that cannot connect is silent too.
  void CheckLiveness(double now, double silence_seconds);

 protected:
  virtual void BeginRead(v1::Frame* frame) = 0;
  virtual void BeginWrite(const v1::Frame* frame) = 0;
  // Called once, when no write is under way and none will follow.
  virtual void EndWrites() = 0;
  // Called under the lock, and never after Done.
  virtual void Cancel() = 0;

  void Open();
  void ReadDone(bool ok);
  void WriteDone(bool ok);
  // The stream is over. The link may be destroyed before this returns.
  void Done(const std::string& reason);

 private:
  void WriteNext();
  bool FillFrame() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Status Assemble();
  void ReportLoss(const std::string& reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  GrpcTransport& transport_;
  const PeerId peer_;
  const bool dialled_;
  std::atomic<bool> reached_;
  std::atomic<bool> heard_ = false;  // since the last Watch
  WaitTimer silence_;                // Watch's own

  // Only the read reaction touches these.
  v1::Frame in_;
  bool continues_ = false;
  std::optional<Message> partial_;
  std::string partial_payload_;
  size_t longest_payload_ = 0;

  v1::Frame out_;  // belongs to gRPC while `writing_`

  absl::Mutex mutex_;
  std::deque<Message> queue_ ABSL_GUARDED_BY(mutex_);
  int64_t queued_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<size_t> sent_of_front_ ABSL_GUARDED_BY(mutex_);
  double last_write_ ABSL_GUARDED_BY(mutex_) = 0;
  bool heartbeat_due_ ABSL_GUARDED_BY(mutex_) = true;
  bool open_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  bool lost_ ABSL_GUARDED_BY(mutex_) = false;
  bool done_ ABSL_GUARDED_BY(mutex_) = false;
};

// Joins a gRPC reactor, of a client or a server, to a Link.
template <typename Reactor>
class ReactorLink : public Link, public Reactor {
 public:
  using Link::Link;

 private:
  void BeginRead(v1::Frame* frame) override { this->StartRead(frame); }
  void BeginWrite(const v1::Frame* frame) override { this->StartWrite(frame); }
  void OnReadDone(bool ok) override { ReadDone(ok); }
  void OnWriteDone(bool ok) override { WriteDone(ok); }
};

}  // namespace weir
