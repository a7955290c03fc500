#pragma once

#include <absl/synchronization/mutex.h>

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <thread>

#include "common/protocol/transport.h"

namespace weir {

class Link;

// The gRPC transport of one daemon. It holds the daemon's links and one inbox for all of them.
// gRPC's threads fill the inbox, and one thread, called the owner, empties it with Receive. Another
// thread may call Send, if only that one does and it has stopped before Close.
//
// The transport runs two threads of its own. One sends heartbeats and cuts links that have fallen
// silent, so peers do not take a long step for a crash. The other checks whether a mismatch in
// security is the reason why a link does not connect.
class GrpcTransport final : public Transport {
 public:
  // If `stuck_seconds` is given, heartbeats stop once the owner has called neither Receive nor
  // StillWorking for that long, so that peers treat a hung process as lost. `job` must outlive the
  // transport.
  explicit GrpcTransport(const Job& job, std::optional<double> stuck_seconds = std::nullopt);
  ~GrpcTransport() override;  // NOLINT(bugprone-exception-escape)

  void StillWorking() { owner_seen_ = true; }

  // Allows incoming payloads up to the size of this model, or of a step's rows. Until it is called,
  // a message with a payload cuts its link.
  void AllowPayloads(const Manifest& manifest);

  void Send(Envelope envelope) override;
  // Also runs a task from Post if one is waiting, and may then return early with no message.
  std::optional<Envelope> Receive(double seconds) override;

  Traffic traffic() override { return {sent_, received_}; }
  // The part of that on the links that this process opened.
  Traffic dialled_traffic() { return {dialled_sent_, dialled_received_}; }

  // Waits at most `seconds` for every link to write its queued messages and for its peer to close.
  // It then cuts the remaining links.
  void Close(double seconds);

  // The Listener calls Accept and Post on gRPC's threads. Accept calls `make` with a new peer id
  // and adds the link. It returns false instead if the transport is closed or has too many links.
  bool Accept(const std::function<std::shared_ptr<Link>(PeerId)>& make);
  // Has the owner's thread run `task(true)`. If the transport closes first or has too many tasks,
  // `task(false)` runs instead.
  void Post(std::function<void(bool)> task);

 private:
  friend class Link;
  bool Deliver(Envelope envelope);
  void Forget(const Link* link);
  void Dial(PeerId shard);

  std::shared_ptr<Link> Find(PeerId peer);
  std::vector<std::shared_ptr<Link>> Links();
  bool AwaitNoLinks(double seconds);
  void MonitorLinks(std::optional<double> stuck_seconds);
  void Diagnose();
  // Returns false, possibly early, if the transport is being destroyed.
  bool SleepUnlessStopping(double seconds);

  const Job& job_;

  // Outgoing links are also kept here so that the owner's thread destroys them. gRPC 1.51 aborts if
  // the last channel of a process is destroyed inside one of its own callbacks.
  std::vector<std::shared_ptr<Link>> dialled_;
  std::string dial_failure_;

  std::atomic<bool> owner_seen_ = false;

  std::atomic<int64_t> sent_ = 0;
  std::atomic<int64_t> received_ = 0;
  std::atomic<int64_t> dialled_sent_ = 0;
  std::atomic<int64_t> dialled_received_ = 0;
  std::atomic<size_t> payload_limit_ = 0;

  // A link may take this lock while it holds its own. To avoid a deadlock, no link's method may be
  // called while this lock is held.
  absl::Mutex mutex_;
  // This is a multimap because the old link to a shard may still be closing when a new one opens.
  std::multimap<PeerId, std::shared_ptr<Link>> links_ ABSL_GUARDED_BY(mutex_);
  std::deque<Envelope> inbox_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::function<void(bool)>> tasks_ ABSL_GUARDED_BY(mutex_);
  PeerId next_caller_ ABSL_GUARDED_BY(mutex_) = kFirstCaller;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread monitor_;
  std::thread diagnoser_;
};

}  // namespace weir
