#pragma once

#include "server/control/job_control.h"
#include "server/coordinator/membership_tracker.h"
#include "server/coordinator/script_board.h"
#include "server/coordinator/stall_timer.h"

namespace weir {

// The parts of the coordinator that last as long as its process, and that its other parts share.
struct CoordinatorContext {
  // `describe` is as for JobControl. The other references must outlive the context.
  CoordinatorContext(const Job& job, OutputState output, IdGenerator& ids, Outbox& outbox,
                     std::function<JobStatus()> describe)
      : job(job),
        ids(ids),
        outbox(outbox),
        bootstrap(job, std::move(output), ids, outbox),
        control(job, outbox, std::move(describe)),
        members(job, bootstrap, ids, outbox),
        scripts(job, outbox) {}
  CoordinatorContext(const CoordinatorContext&) = delete;

  const Job& job;
  IdGenerator& ids;
  Outbox& outbox;
  RunBootstrap bootstrap;
  JobControl control;
  MembershipTracker members;
  ScriptBoard scripts;
  StallTimer stall;
  std::optional<Status> stop_failure;  // the answer to a stop that was cancelled, until it is taken
};

}  // namespace weir
