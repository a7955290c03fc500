#include "common/base/thread_pool.h"

#include <fmt/format.h>

#include <csignal>
#include <optional>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace weir {
namespace {

// Makes this thread flush denormal floats to zero until the end of the scope. It works only on x86.
class FlushDenormals {
#ifdef __x86_64__
 public:
  FlushDenormals() { _mm_setcsr(saved_ | kFlushResults | kFlushInputs); }
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResults = 0x8000;
  static constexpr unsigned kFlushInputs = 0x0040;
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace

std::thread StartHelperThread(std::function<void()> body) {
  return std::thread([body = std::move(body)] {
    sigset_t leaving;
    sigemptyset(&leaving);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&leaving, signal);
    pthread_sigmask(SIG_BLOCK, &leaving, nullptr);
    body();
  });
}

ThreadPool::ThreadPool(int threads, bool keep_denormals) : keep_denormals_(keep_denormals) {
  try {
    for (int thread = 1; thread < threads; ++thread)
      helpers_.push_back(StartHelperThread([this, thread] { HelperLoop(thread); }));
  } catch (const std::system_error& error) {
    StopHelpers();
    throw std::runtime_error(
        fmt::format("the system allows only {} of the {} threads that were asked for ({}); lower "
                    "training.threads or --threads",
                    size(), threads, error.what()));
  }
}

ThreadPool::~ThreadPool() { StopHelpers(); }

void ThreadPool::StopHelpers() {
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
    started_.SignalAll();
  }
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::ForEach(size_t count, Task task) {
  next_ = 0;
  if (helpers_.empty() || count < 2) return RunTasks(count, task, 0);
  {
    const absl::MutexLock lock(&mutex_);
    task_ = &task;
    count_ = count;
    started_.SignalAll();
  }
  RunTasks(count, task, 0);
  const absl::MutexLock lock(&mutex_);
  task_ = nullptr;
  while (working_ > 0) finished_.Wait(&mutex_);
}

void ThreadPool::HelperLoop(size_t thread) {
  const absl::MutexLock lock(&mutex_);
  while (!stopping_) {
    if (task_ == nullptr || next_ >= count_) {
      started_.Wait(&mutex_);
      continue;
    }
    const Task task = *task_;
    const size_t count = count_;
    ++working_;
    mutex_.Unlock();
    RunTasks(count, task, thread);
    mutex_.Lock();
    if (--working_ == 0) finished_.Signal();
  }
}

void ThreadPool::RunTasks(size_t count, Task task, size_t thread) {
  std::optional<FlushDenormals> flush;
  if (!keep_denormals_) flush.emplace();
  for (size_t index = next_++; index < count; index = next_++) task(index, thread);
}

}  // namespace weir
