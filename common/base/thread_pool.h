#pragma once

#include <absl/functional/function_ref.h>
#include <absl/synchronization/mutex.h>

#include <atomic>
#include <thread>
#include <vector>

namespace weir {

// Runs loops on a fixed set of threads, the caller's among them. Idle threads sleep, because
// several daemons may share the cores. One loop at a time.
class ThreadPool {
 public:
  // `thread` is below size(), and no two tasks run with the same one at once.
  using Task = absl::FunctionRef<void(size_t index, size_t thread)>;

  // Tasks normally run with denormals flushed to zero: momentum and residuals decay into them, and
  // they are slow.
  explicit ThreadPool(int threads, bool keep_denormals = false);
  ~ThreadPool();

  size_t size() const { return helpers_.size() + 1; }

  // Returns when task has run for every index below `count`.
  void ForEach(size_t count, Task task);

 private:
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
