#pragma once

#include <absl/functional/function_ref.h>
#include <absl/synchronization/mutex.h>

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace weir {

// Starts a thread that never handles the signals that ask a daemon to leave. Only the thread that
// called CatchLeaveSignals has the separate stack that their handler needs.
std::thread StartHelperThread(std::function<void()> body);

// Runs parallel loops on a fixed set of threads, which includes the calling thread. Idle threads
// sleep instead of spinning, because several daemons may share the cores. A pool runs only one loop
// at a time.
class ThreadPool {
 public:
  // `thread` is less than size(). Tasks that run at the same time have different values of it, so
  // it can select per-thread scratch memory.
  using Task = absl::FunctionRef<void(size_t index, size_t thread)>;

  // Unless `keep_denormals` is set, tasks run with denormal floats flushed to zero. Momentum and
  // residuals decay into the denormal range, where arithmetic is slow. It throws if the system
  // refuses a thread, as allocation does when it refuses memory.
  explicit ThreadPool(int threads, bool keep_denormals = false);
  ~ThreadPool();

  size_t size() const { return helpers_.size() + 1; }

  // Runs `task` for every index below `count`, in any order, and returns when all have finished.
  void ForEach(size_t count, Task task);

 private:
  void StopHelpers();
  void HelperLoop(size_t thread);
  void RunTasks(size_t count, Task task, size_t thread);

  const bool keep_denormals_;
  std::atomic<size_t> next_ = 0;

  absl::Mutex mutex_;
  const Task* task_ ABSL_GUARDED_BY(mutex_) = nullptr;  // set while helpers may join the loop
  size_t count_ ABSL_GUARDED_BY(mutex_) = 0;
  int working_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  absl::CondVar started_;
  absl::CondVar finished_;

  std::vector<std::thread> helpers_;
};

}  // namespace weir
