#pragma once

#include <deque>
#include <functional>
#include <map>

#include "common/base/time.h"
#include "common/protocol/messages.h"

namespace weir {

// The data cursor and the progress of a job of scripts. A script's loader reads ahead and its step
// may take several batches, so batches are lent apart from steps, and a push names those that it
// used. They are lent again only if that push may not have reached every shard, or their worker
// goes or sits on them.
class BatchAssigner {
 public:
  // `job` must outlive the lender.
  BatchAssigner(const Job& job, int64_t position, const Progress& progress)
      : job_(job), cursor_(position), progress_(progress) {}

  // Fails if the worker's sampler differs from the job's.
  Status OnRequest(uint64_t worker, const BatchRequest& request);
  // `participants` is 0 for a push that the dealer did not take.
  void OnPush(uint64_t worker, const Push& push, size_t participants);
  void OnJoinRequest(uint64_t worker, const JoinRequest& join_request);
  void Remove(uint64_t worker);

  // What to tell the workers, after any of those. In sync every seat gets a batch when one needs
  // it, so that each slot has the same samples in every run.
  std::vector<std::pair<uint64_t, BatchGrant>> Assign(const std::vector<Participant>& participants);

  // Call several times a second. Takes back the batches for which others have waited for
  // cluster.step_timeout, and returns their workers.
  std::vector<uint64_t> Recall(double now);

  // Every position before this one is done.
  int64_t position() const { return Lowest(/*used_too=*/true); }
  Progress progress() const;

 private:
  struct Assignment {
    Lease batch;
    uint64_t incarnation = 0;  // of the push that used it, or 0
    int64_t step = 0;
  };
  struct Account {
    std::deque<Assignment> assignments;
    int64_t end = 0;
    int64_t wanted = 0;
    int64_t given = 0;
    BatchGrant told;
    WaitTimer idle;
    bool absent = false;  // its batches were recalled, and it has not been heard from since

    bool hungry() const { return given < wanted; }
  };

  static Assignment* FindUnused(Account& account, const Lease& batch);
  void Finish(Account& account, const Lease& batch);
  // Those for which `returns` holds are lent again.
  void TakeBack(Account& account, const std::function<bool(const Assignment&)>& returns);
  void ExpectAll();
  void AssignRound(const std::vector<Account*>& accounts);
  void Give(Account& account, const Lease& batch);
  int64_t FirstUnassigned() const { return returned_.empty() ? cursor_ : returned_.begin()->first; }
  int64_t Lowest(bool used_too) const;

  const Job& job_;
  int64_t cursor_;
  Progress progress_;
  int64_t batch_size_ = 0;
  int64_t last_round_ = 0;
  int64_t unused_ = 0;                   // samples before the cursor that no push has named
  std::map<int64_t, int64_t> returned_;  // begin and count
  std::map<uint64_t, Account> accounts_;
};

}  // namespace weir
