#pragma once

#include <deque>
#include <functional>
#include <map>

#include "common/base/time.h"
#include "common/protocol/messages.h"
#include "server/coordinator/sample_cursor.h"

namespace weir {

// Assigns batches to the samplers of scripts, and counts the job's progress. A script's loader
// reads ahead and its step may take several batches, so batches are assigned separately from steps,
// and each push names the batches that it used. A batch is assigned again only if that push may not
// have reached every shard, if its worker goes, or if its worker holds it while others wait.
class BatchAssigner {
 public:
  // Every sample before `position` is done. `job` must outlive the assigner.
  BatchAssigner(const Job& job, int64_t position, const Progress& progress)
      : job_(job), cursor_(position), progress_(progress) {}

  // Fails if the worker's sampler differs from the job's.
  Status OnRequest(uint64_t worker, const BatchRequest& request);
  // `participants` is 0 for a push that the StepScheduler did not record. Every shard has
  // acknowledged the worker's steps up to `done`.
  void OnPush(uint64_t worker, const Push& push, size_t participants, int64_t done);
  void OnJoinRequest(uint64_t worker, const JoinRequest& join_request);
  void Remove(uint64_t worker);

  // Call after any of those. Returns the grants to send, by worker. In sync mode every participant
  // gets a batch when one of them needs it, so that each slot has the same samples in every run.
  std::vector<std::pair<uint64_t, BatchGrant>> Assign(const std::vector<Participant>& participants);

  // Call several times a second. Takes back the batches for which others have waited for
  // cluster.step_timeout, and returns the workers that held them.
  std::vector<uint64_t> Recall(double now);

  // Every sample before this position is done.
  int64_t position() const { return Lowest(/*used_too=*/true); }
  Progress progress() const;

 private:
  struct Assignment {
    Lease batch;
    uint64_t incarnation = 0;  // of the push that used the batch, or 0 if none has
    int64_t step = 0;          // of that push
  };
  // What the assigner knows of one worker's sampler.
  struct Sampler {
    std::deque<Assignment> assignments;
    int64_t end = 0;     // of its present pass
    int64_t wanted = 0;  // batches requested in all
    int64_t given = 0;   // batches granted in all
    BatchGrant told;     // its last grant, and the batches for the next one
    WaitTimer idle;
    bool absent = false;  // its batches were recalled, and it has not been heard from since

    bool wants_more() const { return given < wanted; }
  };

  static Assignment* FindUnused(Sampler& sampler, const Lease& batch);
  void Finish(Sampler& sampler, const Lease& batch);
  // Returns to the cursor the batches for which `returns` holds.
  void TakeBack(Sampler& sampler, const std::function<bool(const Assignment&)>& returns);
  void ExpectAll();
  void AssignRound(const std::vector<Sampler*>& samplers);
  void Give(Sampler& sampler, const Lease& batch);
  int64_t Lowest(bool used_too) const;

  const Job& job_;
  SampleCursor cursor_;
  Progress progress_;
  int64_t batch_size_ = 0;
  int64_t last_round_ = 0;
  int64_t unused_ = 0;                    // samples that were handed out and that no push has named
  std::map<uint64_t, Sampler> samplers_;  // by worker
};

}  // namespace weir
