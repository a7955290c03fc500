// Distributions build Abseil without ThreadSanitizer, which then sees none of its locks. Linked
// into a program, these stand in front of the library's functions and tell it.
#include <absl/synchronization/mutex.h>
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <cstring>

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

// A condition is evaluated by whichever thread unlocks, before that one has told the sanitizer.
void absl::Mutex::Await(const Condition& cond) {
  static const auto kNext = Next(&Mutex::Await);
  __tsan_release(this);
  kNext(this, cond);
  __tsan_acquire(this);
}

bool absl::Mutex::AwaitWithTimeout(const Condition& cond, Duration timeout) {
  static const auto kNext = Next(&Mutex::AwaitWithTimeout);
  __tsan_release(this);
  const bool holds = kNext(this, cond, timeout);
  __tsan_acquire(this);
  return holds;
}

void absl::CondVar::Wait(Mutex* mu) {
  static const auto kNext = Next(&CondVar::Wait);
  __tsan_release(mu);
  kNext(this, mu);
  __tsan_acquire(mu);
}
