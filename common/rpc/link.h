#pragma once

#include <absl/synchronization/mutex.h>

#include <deque>
#include <memory>

#include "common/base/time.h"
#include "common/rpc/grpc_transport.h"
#include "common/rpc/wire.h"

namespace weir {

// One end of an Exchange stream. It splits outgoing messages into frames, reassembles incoming
// frames, and sends heartbeats. When the peer is gone, it delivers exactly one Lost to the
// transport. The subclasses are gRPC's client and server reactors. No method blocks, and reads and
// writes are started without holding the lock.
class Link {
 public:
  Link(GrpcTransport& transport, PeerId peer, bool dialled)
      : transport_(transport), peer_(peer), dialled_(dialled), reached_(!dialled) {}
  virtual ~Link() = default;

  PeerId peer() const { return peer_; }
  // Returns true once a frame has arrived from the peer. It is always true for an accepted link.
  bool reached() const { return reached_; }

  // Queues a message. An End is the last message, and the link closes once it has been written.
  void Send(Message message);
  // Closes the link after the queued messages have been written. The side that dialled closes
  // first, which tells the other side that its last message arrived.
  void Close();
  // Closes the link at once, drops the queued messages, and reports the peer as lost with `reason`.
  void Cut(const std::string& reason);
  // Cuts the link, after delivering an End that says that the peer refused this process.
  void Refuse(const std::string& reason);
  // Sends a heartbeat if one is due, and cuts the link if nothing has arrived for
  // `silence_seconds`. A link that cannot connect is cut in the same way. One thread must call this
  // several times a second.
  void CheckLiveness(double now, double silence_seconds);

 protected:
  virtual void BeginRead(v1::Frame* frame) = 0;
  virtual void BeginWrite(const v1::Frame* frame) = 0;
  // This is called once, when no write is in progress and none will follow.
  virtual void EndWrites() = 0;
  // This is called while the lock is held, and never after Done.
  virtual void Cancel() = 0;

  void Open();
  void ReadDone(bool ok);
  void WriteDone(bool ok);
  // The subclass calls this when the stream has ended. The link may be destroyed before it returns.
  void Done(const std::string& reason);

 private:
  // Starts the next write, or ends the writes, unless a write is in progress.
  void WriteNext();
  // Puts the next piece of a message, or a heartbeat, in `out_`. Returns false if neither is due.
  bool FillFrame() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Adds `in_` to the incoming message, and delivers the message if it is complete.
  Status Assemble();
  void ReportLoss(const std::string& reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  GrpcTransport& transport_;
  const PeerId peer_;
  const bool dialled_;
  std::atomic<bool> reached_;
  std::atomic<bool> heard_ = false;  // true if a frame has arrived since the last CheckLiveness
  WaitTimer silence_;                // only CheckLiveness uses it

  // Only gRPC's read callback uses these members.
  v1::Frame in_;
  bool continues_ = false;
  std::optional<Message> partial_;
  std::string partial_payload_;
  size_t longest_payload_ = 0;

  v1::Frame out_;  // belongs to gRPC while `writing_`

  absl::Mutex mutex_;
  std::deque<Message> queue_ ABSL_GUARDED_BY(mutex_);
  int64_t queued_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // The payload bytes of the first queued message that have been sent. It is empty until that
  // message's first frame is sent.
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

// Connects a gRPC client reactor or server reactor to a Link.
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
