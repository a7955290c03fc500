// Distributions build Abseil without ThreadSanitizer, which then sees none of its locks. Linked
// into a program, these functions wrap the library's and report each lock to the sanitizer.
#include <absl/synchronization/mutex.h>
#include <absl/time/clock.h>
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>
#include <unistd.h>

#include <cstring>
#include <utility>

namespace {

// The library's own function of the same name, with the object as its first argument.
template <typename Result, typename Class, typename... Arguments>
auto Next(Result (Class::*ours)(Arguments...)) {
  void* address = nullptr;
  std::memcpy(static_cast<void*>(&address), static_cast<const void*>(&ours), sizeof(address));
  Dl_info symbol{};
  dladdr(address, &symbol);
  return reinterpret_cast<Result (*)(Class*, Arguments...)>(dlsym(RTLD_NEXT, symbol.dli_sname));
}

}  // namespace

void absl::Mutex::Lock() {
  static const auto kNext = Next(&Mutex::Lock);
  kNext(this);
  __tsan_acquire(this);
}

void absl::Mutex::Unlock() {
  static const auto kNext = Next(&Mutex::Unlock);
  __tsan_release(this);
  kNext(this);
}

void absl::ReleasableMutexLock::Release() { std::exchange(mu_, nullptr)->Unlock(); }

// Abseil has a condition evaluated by whichever thread unlocks, after that one has told the
// sanitizer. Here the waiting thread evaluates it instead.
bool absl::Mutex::AwaitWithTimeout(const Condition& cond, Duration timeout) {
  for (const Time end = Now() + timeout; !cond.Eval();) {
    if (Now() >= end) return false;
    Unlock();
    usleep(200);
    Lock();
  }
  return true;
}

void absl::Mutex::Await(const Condition& cond) { AwaitWithTimeout(cond, InfiniteDuration()); }

void absl::Mutex::LockWhen(const Condition& cond) {
  Lock();
  Await(cond);
}

// What gRPC allocates and frees is ordered by atomics that the sanitizer cannot see either.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __tsan_default_suppressions() {
  return "called_from_lib:libgrpc.so\ncalled_from_lib:libgrpc++.so\ncalled_from_lib:libgpr.so\n";
}

void absl::CondVar::Wait(Mutex* mu) {
  static const auto kNext = Next(&CondVar::Wait);
  __tsan_release(mu);
  kNext(this, mu);
  __tsan_acquire(mu);
}
