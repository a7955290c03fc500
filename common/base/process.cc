#include "common/base/process.h"

#include <malloc.h>
#include <sched.h>
#include <sysexits.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>

#include "common/base/files.h"

namespace weir {
namespace {

// The time of the first signal, or 0. It is global because a signal handler takes no context.
std::atomic<int64_t> first_signal_ms = 0;

void OnLeaveSignal(int /*signal*/) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now_ms = 1000 * time.tv_sec + time.tv_nsec / 1'000'000 + 1;
  int64_t first_ms = 0;
  if (!first_signal_ms.compare_exchange_strong(first_ms, now_ms) && now_ms - first_ms > 1000)
    _exit(EX_TEMPFAIL);
}

}  // namespace

void CatchLeaveSignals() {
  // The handler gets its own stack. Some of oneDNN's matrix kernels move the stack pointer into a
  // buffer on the heap, and a signal frame would overwrite the memory below that buffer.
  static std::array<char, size_t{64} << 10> own_stack;
  const stack_t stack{.ss_sp = own_stack.data(), .ss_size = own_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action {};
  action.sa_handler = OnLeaveSignal;
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  struct sigaction before {};
  sigaction(SIGHUP, nullptr, &before);
  // Under nohup SIGHUP is ignored, and it must stay ignored.
  if (before.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

bool LeaveRequested() { return first_signal_ms != 0; }

std::string HostName() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

uint64_t BootId() {
  std::string id = ReadFile("/proc/sys/kernel/random/boot_id", 64).value_or("");
  std::erase(id, '-');
  return std::strtoull(id.substr(0, 16).c_str(), nullptr, 16);
}

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

int64_t MachineMemoryBytes() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

int64_t UsableMemoryBytes() {
  int64_t limit = 0;
  std::ifstream("/sys/fs/cgroup/memory.max") >> limit;
  return limit > 0 ? std::min(limit, MachineMemoryBytes()) : MachineMemoryBytes();
}

// glibc reaches the same two values by itself once a process has freed a block of 32 MB.
void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

std::string ProgramPath() {
  std::error_code unused;
  return std::filesystem::read_symlink("/proc/self/exe", unused);
}

std::string PluginPath(const char* file) {
  const std::filesystem::path lib =
      std::filesystem::path(ProgramPath()).parent_path().parent_path() / "lib";
  // An installed program shares that folder with others.
  std::error_code unused;
  return (std::filesystem::is_directory(lib / "weir", unused) ? lib / "weir" : lib) / file;
}

uint64_t UniqueId() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

}  // namespace weir
