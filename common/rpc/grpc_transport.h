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

// The gRPC transport of one daemon: its links, and one inbox for all of them. gRPC's threads fill
// the inbox and one thread, the owner's, empties it. A thread of the hub's own sends heartbeats
// and cuts silent links, so a long step is not taken for death. Another finds out whether security
// is why a link does not connect.
class GrpcTransport final : public Transport {
 public:
  // With `stuck_seconds`, heartbeats stop once the owner has called neither Receive nor
  // StillWorking for that long, and so its peers give it up. `job` must outlive the hub.
  explicit GrpcTransport(const Job& job, std::optional<double> stuck_seconds = std::nullopt);
  ~GrpcTransport() override;

  void StillWorking() { owner_seen_ = true; }

  // Until this is called, a message with a payload cuts its link.
  void AllowPayloads(const Manifest& manifest);

  void Send(Envelope envelope) override;
  // Also runs posted tasks, and may then return early with nothing.
  std::optional<Envelope> Receive(double seconds) override;

  Traffic traffic() override { return {sent_, received_}; }

  // Lets every link write what it has and hear the peer close, for at most `seconds`; then cuts.
  void Close(double seconds);

  // For the listener. Accept makes a link with a new peer id, and returns whether there is room
  // for it. Post has the owner run `task(true)`, or runs `task(false)` if the hub is closed or
  // full.
  bool Accept(const std::function<std::shared_ptr<Link>(PeerId)>& make);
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
  // Returns false if the hub is being destroyed.
  bool SleepUnlessStopping(double seconds);

  const Job& job_;

  // Kept so that the owner's thread destroys them. gRPC 1.51 aborts if the last channel of a
  // process is destroyed inside one of its own reactions.
  std::vector<std::shared_ptr<Link>> dialled_;
  std::string dial_failure_;

  std::atomic<bool> owner_seen_ = false;

  std::atomic<int64_t> sent_ = 0;
  std::atomic<int64_t> received_ = 0;
  std::atomic<size_t> payload_limit_ = 0;

  // A link may take this lock while it holds its own, so no link is called under this one.
  absl::Mutex mutex_;
  // A shard's last link may still be closing when the next is there.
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
