#include "common/base/serial_executor.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

namespace weir {

struct SerialExecutor::Queue {
  void Work() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return closed || !tasks.empty(); });
      if (tasks.empty()) return;
      std::function<void()> task = std::move(tasks.front());
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      tasks.pop_front();
      if (on_done && !closed) on_done();
      changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;  // the first task stays here while it runs
  std::function<void()> on_done;
  bool closed = false;
};

SerialExecutor::SerialExecutor(std::function<void()> on_done) : queue_(std::make_shared<Queue>()) {
  queue_->on_done = std::move(on_done);
  thread_ = std::thread([queue = queue_] { queue->Work(); });
}

SerialExecutor::~SerialExecutor() {
  std::unique_lock lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_all();
  const bool idle = queue_->changed.wait_for(lock, std::chrono::seconds(3),
                                             [this] { return queue_->tasks.empty(); });
  lock.unlock();
  idle ? thread_.join() : thread_.detach();
}

Executor SerialExecutor::executor() {
  return [queue = queue_](std::function<void()> task) {
    const std::lock_guard lock(queue->mutex);
    queue->tasks.push_back(std::move(task));
    queue->changed.notify_all();
  };
}

}  // namespace weir
