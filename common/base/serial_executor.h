#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace weir {

// Has a task run, now or later, after those before it.
using Executor = std::function<void(std::function<void()>)>;

// A thread for work that may block on a disk. Its users bound its queue. Destruction waits a few
// seconds and then leaves the thread behind, so a task must own all that it touches.
class SerialExecutor {
 public:
  // `on_done` is called on the thread after each task, and never after destruction.
  explicit SerialExecutor(std::function<void()> on_done = nullptr);
  SerialExecutor(const SerialExecutor&) = delete;
  ~SerialExecutor();

  Executor executor();

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace weir
