#pragma once

#include <future>

#include "common/base/serial_executor.h"
#include "server/service/mirror_sync.h"

namespace weir {

// Keeps checkpoint.mirror up to date from a thread of its own, so that a store which is slow or
// down never delays training. For a job without a mirror, every call does nothing and succeeds.
class Mirror {
 public:
  // `job` must outlive the mirror.
  static StatusOr<std::unique_ptr<Mirror>> Open(const Job& job);

  // As for MirrorSync. Restore blocks, and must come before Begin.
  StatusOr<bool> Restore();
  void Begin(uint64_t run_id, bool replaces);

  // Call several times a second. Returns the result of an attempt to copy, if one has ended.
  std::optional<Status> Tick(double now);
  // Call at the job's end. Waits until the mirror has the last files, or a few attempts have
  // failed.
  Status Finish();

 private:
  explicit Mirror(const Job& job) : job_(job) {}

  std::future<Status> StartUpload();

  const Job& job_;
  std::shared_ptr<MirrorSync> sync_;  // null without a mirror
  std::optional<SerialExecutor> thread_;
  bool begun_ = false;
  std::future<Status> attempt_;
  double next_attempt_ = 0;
  double pause_seconds_ = 0;
};

}  // namespace weir
