#pragma once

#include <absl/synchronization/mutex.h>

#include <atomic>
#include <deque>
#include <thread>

#include "common/params/block_store.h"
#include "common/protocol/transport.h"

namespace weir {

// Wraps a worker's transport, so that coding runs beside the next step. One thread encodes and
// sends the pushes that come with `deltas`. Another decodes updates as they arrive. Messages keep
// their order in both directions.
class BackgroundCoder final : public Transport {
 public:
  // Whether a job gains from it. In sync mode the next step has to wait for the coding anyway, and
  // a small model's takes less time than waking a thread.
  static bool Helps(const Job& job, const Manifest& manifest);

  // `inner` must allow Send and Receive from two different threads. Both references must outlive
  // the coder, which uses only the store's layout.
  BackgroundCoder(Transport& inner, const BlockStore& store, int shards);
  ~BackgroundCoder() override { Stop(); }

  // Passes on all messages that were given to Send, and ends both threads. Later ones are dropped.
  void Stop();

  void Send(Envelope envelope) override;
  // Also waits for an update that has arrived and is being decoded.
  std::optional<Envelope> Receive(double seconds) override;
  Traffic traffic() override { return inner_.traffic(); }
  double coding_seconds() override { return coding_seconds_; }

 private:
  std::optional<Envelope> NextToSend();
  void SendLoop();
  bool AwaitRoom();
  bool BeginDecoding(const Envelope& envelope);
  void ReceiveLoop();

  Transport& inner_;
  const BlockStore& store_;
  std::vector<DeltaSetPool> pools_;  // by shard
  std::atomic<double> coding_seconds_ = 0;

  absl::Mutex mutex_;
  std::deque<Envelope> outgoing_ ABSL_GUARDED_BY(mutex_);  // the protocol's windows bound it
  std::deque<Envelope> incoming_ ABSL_GUARDED_BY(mutex_);
  std::vector<int> decoded_ ABSL_GUARDED_BY(mutex_);  // by shard, its decoded updates in incoming_
  bool decoding_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread sender_;
  std::thread receiver_;
};

}  // namespace weir
