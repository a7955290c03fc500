#include "peer/watchdog.h"

#include <utility>

#include "common/base/time.h"

namespace weir {

Watchdog::Watchdog(double limit_seconds, std::function<void()> on_timeout)
    : limit_(limit_seconds), thread_(&Watchdog::Watch, this, std::move(on_timeout)) {}

Watchdog::~Watchdog() {
  stopping_.Notify();
  thread_.join();
}

void Watchdog::Watch(const std::function<void()>& on_timeout) {
  WaitTimer timer;
  for (uint64_t last = 0; !stopping_.WaitForNotificationWithTimeout(absl::Milliseconds(100));) {
    const uint64_t edges = edges_;
    if (std::exchange(last, edges) != edges || edges % 2 == 0) timer.Reset();
    if (timer.Advance(Now()) > limit_) on_timeout();
  }
}

}  // namespace weir
