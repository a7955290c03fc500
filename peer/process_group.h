#pragma once

#include <mutex>

#include "common/protocol/transport.h"
#include "common/rpc/message_batch.h"
#include "peer/communicator.h"
#include "peer/watchdog.h"

namespace weir {

// The ranks of a job, as one of them talks to the others. A wait that passes its deadline ends the
// process, because MPI cannot take a call back.
class ProcessGroup {
 public:
  // Says why and ends the process, from any thread.
  using Quit = std::function<void(const Status&)>;

  // Waits have cluster.start_timeout until Begin, and step_timeout after it.
  static StatusOr<std::unique_ptr<ProcessGroup>> Join(CommunicatorOpener open,
                                                      const ClusterSpec& cluster, Quit quit);
  void Begin();

  const Communicator::RankInfo& rank_info() const { return rank_info_; }
  int rank() const { return rank_info_.rank; }
  int size() const { return rank_info_.ranks; }

  // Every rank hands in a parcel and gets all of them, by rank. Fails if one has come to Leave.
  StatusOr<std::vector<MessageBatch>> Meet(const MessageBatch& own);
  // While the others may be waiting in Meet: renews their deadline if that is due.
  Status StillWorking();

  // The last call. Tells the others of a failure that they do not know of, if they are listening.
  // Returns whether all have the same outcome, so that one may speak for all.
  bool Leave(const Status& outcome);

  // For whatever waits on other ranks.
  template <typename Call>
  auto Guard(Call call) {
    return watchdog_.Guard(call);
  }
  Communicator& communicator() { return *communicator_; }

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
  double last_word_ = 0;
  bool all_know_ = false;  // of a failure

  std::mutex
      mutex_;  // for what the watchdog reads: those below, and `communicator_` and `rank_info_`
  std::string deadline_;
  std::optional<Status> leaving_;
  Watchdog watchdog_;
};

}  // namespace weir
