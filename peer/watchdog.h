#pragma once

#include <absl/synchronization/notification.h>

#include <atomic>
#include <functional>
#include <thread>

namespace weir {

// Puts a deadline on calls that cannot be interrupted.
class Watchdog {
 public:
  // If a guarded call lasts longer than the limit, `on_timeout` is called on the watchdog's thread.
  // It has to end the process.
  Watchdog(double limit_seconds, std::function<void()> on_timeout);
  ~Watchdog();

  void set_limit(double seconds) { limit_ = seconds; }

  // Runs `call` under the deadline. Only one thread may be inside Guard at a time.
  template <typename Call>
  auto Guard(Call call) {
    const auto leave = [](std::atomic<uint64_t>* edges) { ++*edges; };
    ++edges_;
    const std::unique_ptr<std::atomic<uint64_t>, decltype(leave)> inside(&edges_, leave);
    return call();
  }

 private:
  void Watch(const std::function<void()>& on_timeout);

  std::atomic<double> limit_;
  std::atomic<uint64_t> edges_ = 0;  // counts entries and exits, so it is odd during a call
  absl::Notification stopping_;
  std::thread thread_;
};

}  // namespace weir
