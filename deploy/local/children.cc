#include "deploy/local/children.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "common/base/exit_status.h"
#include "common/base/log.h"

namespace weir {
namespace {

constexpr size_t kMaxLineBytes = 16384;
constexpr int kMostLastPieces = 256;  // 1 MiB, which is more than a pipe holds

// The reading end, which the parent keeps, never blocks. exec closes both ends.
struct Pipe {
  Descriptor reading;
  Descriptor writing;
};

StatusOr<Pipe> OpenPipe(const std::string& child) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    return Failed("cannot start {}: {}", child, SystemError());
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return Pipe{Descriptor(ends[0]), Descriptor(ends[1])};
}

}  // namespace

Children::~Children() {
  for (const auto& [id, child] : children_) KillAndWait(child);
}

Status Children::Start(size_t id, const std::string& name, Program program) {
  WEIR_ASSIGN(Pipe log, OpenPipe(name));
  if (!program.script) program.environment[kReportCauseVariable] = "1";
  WEIR_ASSIGN(const Invocation invocation, Invocation::Prepare(program));
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return Failed("cannot start {}: {}", name, SystemError());
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGHUP);
    program.script ? setsid() : sigprocmask(SIG_BLOCK, &blocked, nullptr);
    if (program.output_to_log) dup2(log.writing.get(), STDOUT_FILENO);
    // The parent may have died before PR_SET_PDEATHSIG took effect, so check that it is alive.
    if (getppid() == parent && dup2(log.writing.get(), STDERR_FILENO) >= 0) invocation.Execute();
    WriteAll(STDERR_FILENO, "the system cannot run this command\n");
    _exit(1);
  }
  children_[id] = {name, pid, program.script, std::move(log.reading)};
  return OkStatus();
}

Children::Events Children::Poll(double seconds) {
  std::vector<pollfd> logs;
  logs.reserve(children_.size());
  for (const auto& [id, child] : children_) logs.push_back({child.errors.get(), POLLIN, 0});
  poll(logs.data(), logs.size(), static_cast<int>(1e3 * seconds));
  Events events;
  for (auto& [id, child] : children_) {
    ReadLog(child, events.lines);
    // A `weir` process closes the pipe exactly when it exits. A script may close it earlier, and
    // the script's children may keep it open for longer.
    if (child.script ? HasEnded(child) : !child.errors.valid())
      events.exits.push_back(Reap(id, child, events.lines));
  }
  for (const Exit& exit : events.exits) children_.erase(exit.id);
  return events;
}

double Children::CpuSeconds(size_t id) const {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(children_.at(id).pid, &clock) == 0) clock_gettime(clock, &used);
  return static_cast<double>(used.tv_sec) + 1e-9 * static_cast<double>(used.tv_nsec);
}

double Children::PeakBytes(size_t id) const {
  const std::string status =
      ReadFile(fmt::format("/proc/{}/status", children_.at(id).pid), 1 << 16).value_or("");
  constexpr std::string_view kKey = "VmHWM:";
  const size_t at = status.find(kKey);
  return at == std::string::npos ? 0 : 1024 * std::strtod(&status[at + kKey.size()], nullptr);
}

bool Children::ReadLog(Child& child, std::vector<Line>& lines) {
  std::array<char, 4096> piece{};
  const ssize_t got = read(child.errors.get(), piece.data(), piece.size());
  if (got == 0) child.errors = Descriptor();
  for (const char c : std::string_view(piece.data(), std::max<ssize_t>(got, 0))) {
    if (c != '\n') {
      // A progress bar redraws its line after a carriage return. Only the last version is kept.
      if (child.partial_line.ends_with('\r')) child.partial_line.clear();
      if (child.partial_line.size() < kMaxLineBytes) child.partial_line += c;
      continue;
    }
    const std::string line = std::exchange(child.partial_line, {});
    if (line.starts_with(kErrorPrefix) && !child.script) {
      child.error_message = line.substr(kErrorPrefix.size());
    } else if (line.starts_with(kCausePrefix) && !child.script) {
      child.cause_name = line.substr(kCausePrefix.size());
    } else {
      lines.push_back({child.name, line});
    }
  }
  return got > 0;
}

// This does not reap the child, so the id of its process group cannot be reused before the group is
// killed.
bool Children::HasEnded(const Child& child) {
  siginfo_t info{};
  return waitid(P_PID, child.pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

// Kills the child if it is still running, reaps it and returns its wait status.
int Children::KillAndWait(const Child& child) {
  if (child.script) kill(-child.pid, SIGKILL);
  kill(child.pid, SIGKILL);
  int wait_status = 0;
  waitpid(child.pid, &wait_status, 0);
  return wait_status;
}

Children::Exit Children::Reap(size_t id, Child& child, std::vector<Line>& lines) {
  siginfo_t unused{};
  waitid(P_PID, child.pid, &unused, WEXITED | WNOWAIT);
  const int wait_status = KillAndWait(child);
  for (int pieces = 0; pieces < kMostLastPieces && ReadLog(child, lines);) ++pieces;
  if (!child.partial_line.empty()) lines.push_back({child.name, child.partial_line});
  if (WIFSIGNALED(wait_status)) {
    const int signal = WTERMSIG(wait_status);
    return {id, true,
            Failed("{} was ended by signal {} ({}){}", child.name, signal, strsignal(signal),
                   signal == SIGKILL ? ", as when the machine is out of memory" : "")};
  }
  std::string reason = child.error_message;
  if (reason.empty())
    reason = fmt::format("{} exited with status {}", child.name, WEXITSTATUS(wait_status));
  if (WEXITSTATUS(wait_status) == ExitStatusOf(absl::CancelledError()))
    reason = child.name + " was told to leave";
  return {id, false,
          OutcomeOfExit(WEXITSTATUS(wait_status), reason,
                        ReadCause(child.cause_name, child.error_message))};
}

bool Children::Frozen(size_t id) const {
  if (!running(id)) return false;
  const std::string stat =
      ReadFile(fmt::format("/proc/{}/stat", children_.at(id).pid), 1 << 16).value_or("");
  return stat.rfind(") T") == stat.rfind(')') && !stat.empty();
}

void Children::Kill(size_t id) { kill(children_.at(id).pid, SIGKILL); }

void Children::Signal(int signal) {
  for (const auto& [id, child] : children_) kill(child.pid, signal);
}

}  // namespace weir
