#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace weir {

// Runs a task, either at once or later, after all tasks that it was given before.
using Executor = std::function<void(std::function<void()>)>;

// A thread that runs tasks in order, for work that may block on a disk. The queue has no limit, so
// callers must limit what they submit. The destructor waits up to three seconds for the tasks and
// then detaches the thread, so a task must own everything that it uses.
class SerialExecutor {
 public:
  // `on_done` is called on the executor's thread after each task, but never once destruction has
  // begun. It runs under the queue's lock, so it must not submit a task.
  explicit SerialExecutor(std::function<void()> on_done = nullptr);
  SerialExecutor(const SerialExecutor&) = delete;
  ~SerialExecutor();

  // Returns a function that submits a task. Any thread may call that function.
  Executor executor();

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace weir
