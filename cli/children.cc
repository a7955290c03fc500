#include "cli/children.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "cli/support.h"
#include "common/base/process.h"

namespace weir {
namespace {

constexpr size_t kMaxLineBytes = 16384;

}  // namespace

Children::~Children() {
  Signal(SIGKILL);
  for (const auto& [id, child] : children_) waitpid(child.pid, nullptr, 0);
}

Status Children::Start(size_t id, const std::string& name,
                       const std::vector<std::string>& arguments) {
  const std::string program = ProgramPath();
  std::vector<char*> words = {const_cast<char*>(program.c_str())};
  for (const std::string& argument : arguments)
    words.push_back(const_cast<char*>(argument.c_str()));
  words.push_back(nullptr);

  // The program may have been replaced since this process began.
  const char* file = access(program.c_str(), X_OK) == 0 ? program.c_str() : "/proc/self/exe";
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return Failed("cannot start {}: {}", name, SystemError());
  Descriptor reading(ends[0]);
  const Descriptor writing(ends[1]);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return Failed("cannot start {}: {}", name, SystemError());
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGHUP);
    sigprocmask(SIG_BLOCK, &blocked, nullptr);
    // The parent may have died before that took effect.
    if (getppid() == parent && dup2(writing.get(), STDERR_FILENO) >= 0) execv(file, words.data());
    _exit(1);
  }
  children_[id] = {name, pid, std::move(reading)};
  return OkStatus();
}

Children::News Children::Poll(double seconds) {
  std::vector<pollfd> logs;
  logs.reserve(children_.size());
  for (const auto& [id, child] : children_) logs.push_back({child.errors.get(), POLLIN, 0});
  poll(logs.data(), logs.size(), static_cast<int>(1e3 * seconds));
  News news;
  auto log = logs.begin();
  for (auto& [id, child] : children_) {
    if ((log++)->revents == 0) continue;
    ReadLog(child, news.lines);
    if (!child.errors.valid())
      news.exits.push_back(Reap(id, child));  // the pipe closes as it exits
  }
  for (const Exit& exit : news.exits) children_.erase(exit.id);
  return news;
}

void Children::ReadLog(Child& child, std::vector<std::string>& lines) {
  std::array<char, 4096> piece{};
  const ssize_t got = read(child.errors.get(), piece.data(), piece.size());
  if (got == 0) child.errors = Descriptor();
  for (const char c : std::string_view(piece.data(), std::max<ssize_t>(got, 0))) {
    if (c != '\n') {
      if (child.partial_line.size() < kMaxLineBytes) child.partial_line += c;
      continue;
    }
    const std::string line = std::exchange(child.partial_line, {});
    if (line.starts_with(kErrorPrefix)) {
      child.last_words = line.substr(kErrorPrefix.size());
    } else {
      lines.push_back(fmt::format("{}: {}", child.name, line));
    }
  }
}

Children::Exit Children::Reap(size_t id, const Child& child) {
  int how = 0;
  waitpid(child.pid, &how, 0);
  if (WIFSIGNALED(how)) {
    const int signal = WTERMSIG(how);
    return {id, true,
            Failed("{} was ended by signal {} ({}){}", child.name, signal, strsignal(signal),
                   signal == SIGKILL ? ", as when the machine is out of memory" : "")};
  }
  std::string reason = child.last_words;
  if (reason.empty())
    reason = fmt::format("{} exited with status {}", child.name, WEXITSTATUS(how));
  if (WEXITSTATUS(how) == ExitStatusOf(absl::CancelledError()))
    reason = child.name + " was told to leave";
  return {id, false, OutcomeOfExit(WEXITSTATUS(how), reason)};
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
