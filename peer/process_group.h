#pragma once

#include <mutex>

#include "common/protocol/transport.h"
#include "common/rpc/message_batch.h"
#include "peer/communicator.h"
#include "peer/watchdog.h"

namespace weir {

// One rank's connection to all the ranks of a job. An MPI call cannot be cancelled, so a wait that
// passes its deadline ends the process. Only one thread at a time may communicate.
class ProcessGroup {
 public:
  // Reports the reason and ends the process. It may be called on any thread.
  using Quit = std::function<void(const Status&)>;

  // Waits until all ranks have started. The deadline of each wait is cluster.start_timeout until
  // Begin is called, and cluster.step_timeout afterwards.
  static StatusOr<std::unique_ptr<ProcessGroup>> Join(CommunicatorOpener open,
                                                      const ClusterSpec& cluster, Quit quit);
  void Begin();

  const Communicator::RankInfo& rank_info() const { return rank_info_; }
  int rank() const { return rank_info_.rank; }
  int size() const { return rank_info_.ranks; }

  // Every rank passes its messages, and gets those of all ranks in rank order. Fails if another
  // rank has called Leave with a failure.
  StatusOr<std::vector<MessageBatch>> AllGather(const MessageBatch& own);
  // Call this often during long work, while the other ranks may be waiting in AllGather. It renews
  // their deadline when that is due.
  Status StillWorking();

  // Must be the last call. If `outcome` is a failure that the other ranks do not know of, tells
  // them, provided that they reach AllGather in time. Returns whether all ranks have the same
  // outcome, so that only one needs to report it.
  bool Leave(const Status& outcome);

  // Runs `call` under the current deadline. Use it for anything that waits for other ranks.
  template <typename Call>
  auto Guard(Call call) {
    return watchdog_.Guard(call);
  }
  Communicator& communicator() { return *communicator_; }

  // Adds to the byte counts that traffic() returns.
  void Count(int64_t sent, int64_t received) { sent_ += sent, received_ += received; }
  Traffic traffic() const { return {sent_, received_}; }

 private:
  ProcessGroup(ClusterSpec cluster, Quit quit);
  StatusOr<std::vector<MessageBatch>> Share(const MessageBatch& own);
  void SetDeadline(double seconds, const char* key);
  void GiveUp();

  ClusterSpec cluster_;
  Quit quit_;
  std::unique_ptr<Communicator> communicator_;
  Communicator::RankInfo rank_info_;
  std::atomic<int64_t> sent_ = 0;
  std::atomic<int64_t> received_ = 0;
  double last_shared_ = 0;
  bool all_know_ = false;  // whether every rank knows of a failure

  // Guards what the watchdog's thread reads: the members below, `communicator_` and `rank_info_`.
  std::mutex mutex_;
  std::string deadline_;
  std::optional<Status> leaving_;
  Watchdog watchdog_;
};

}  // namespace weir
