#pragma once

#include <mutex>

#include "common/protocol/transport.h"
#include "common/rpc/parcel.h"
#include "peer/fabric.h"
#include "peer/watchdog.h"

namespace weir {

// The ranks of a job, as one of them talks to the others. A wait that passes its deadline ends the
// process, because MPI cannot take a call back.
class Team {
 public:
  // Says why and ends the process, from any thread.
  using Quit = std::function<void(const Status&)>;

  // Waits have cluster.start_timeout until Begin, and step_timeout after it.
  static StatusOr<std::unique_ptr<Team>> Join(FabricOpener open, const ClusterSpec& cluster,
                                              Quit quit);
  void Begin();

  const Fabric::Seat& seat() const { return seat_; }
  int rank() const { return seat_.rank; }
  int size() const { return seat_.ranks; }

  // Every rank hands in a parcel and gets all of them, by rank. Fails if one has come to Leave.
  StatusOr<std::vector<Parcel>> Meet(const Parcel& own);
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
  Fabric& fabric() { return *fabric_; }

  void Count(int64_t sent, int64_t received) { sent_ += sent, received_ += received; }
  Traffic traffic() const { return {sent_, received_}; }

 private:
  Team(ClusterSpec cluster, Quit quit);
  StatusOr<std::vector<Parcel>> Share(const Parcel& own);
  void SetDeadline(double seconds, const char* key);
  void GiveUp();

  ClusterSpec cluster_;
  Quit quit_;
  std::unique_ptr<Fabric> fabric_;
  Fabric::Seat seat_;
  std::atomic<int64_t> sent_ = 0;
  std::atomic<int64_t> received_ = 0;
  double last_word_ = 0;
  bool all_know_ = false;  // of a failure

  std::mutex mutex_;  // for what the watchdog reads: those below, and `fabric_` and `seat_`
  std::string deadline_;
  std::optional<Status> leaving_;
  Watchdog watchdog_;
};

}  // namespace weir
