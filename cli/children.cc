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
  for (const Child& child : children_) {
    if (child.pid != 0) waitpid(child.pid, nullptr, 0);
  }
}

Status Children::Start(const std::string& name, const std::vector<std::string>& arguments) {
  const std::string program = ProgramPath();
  std::vector<char*> words = {const_cast<char*>(program.c_str())};
  for (const std::string& argument : arguments)
    words.push_back(const_cast<char*>(argument.c_str()));
  words.push_back(nullptr);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return Failed("cannot start {}: {}", name, SystemError());
  Descriptor reading(ends[0]);
  const Descriptor writing(ends[1]);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return Failed("cannot start {}: {}", name, SystemError());
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // The parent may have died before that took effect.
    if (getppid() == parent && dup2(writing.get(), STDERR_FILENO) >= 0)
      execv(words[0], words.data());
    _exit(1);
  }
  children_.push_back({name, pid, std::move(reading)});
  return OkStatus();
}

std::vector<std::string> Children::Poll(double seconds) {
  std::vector<pollfd> logs;
  logs.reserve(children_.size());
  for (const Child& child : children_) logs.push_back({child.errors.get(), POLLIN, 0});
  poll(logs.data(), logs.size(), static_cast<int>(1e3 * seconds));
  std::vector<std::string> lines;
  for (size_t i = 0; i < logs.size(); ++i) {
    if (logs[i].revents == 0) continue;
    ReadLog(children_[i], lines);
    if (!children_[i].errors.valid()) Reap(children_[i]);  // the pipe closes as the process exits
  }
  return lines;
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

void Children::Reap(Child& child) {
  int how = 0;
  waitpid(std::exchange(child.pid, 0), &how, 0);
  if (WIFSIGNALED(how) && !signalled_) {
    const int signal = WTERMSIG(how);
    failure_ = Failed("{} was ended by signal {} ({}){}", child.name, signal, strsignal(signal),
                      signal == SIGKILL ? "; the machine may be out of memory" : "");
  } else if (WIFEXITED(how)) {
    std::string reason = child.last_words;
    if (reason.empty())
      reason = fmt::format("{} exited with status {}", child.name, WEXITSTATUS(how));
    if (WEXITSTATUS(how) == ExitStatusOf(absl::CancelledError()))
      reason = child.name + " was " + reason;
    failure_.Update(OutcomeOfExit(WEXITSTATUS(how), reason));
  }
}

void Children::Signal(int signal) {
  signalled_ = true;
  for (const Child& child : children_) {
    if (child.pid != 0) kill(child.pid, signal);
  }
}

size_t Children::running() const {
  return std::ranges::count_if(children_, [](const Child& child) { return child.pid != 0; });
}

}  // namespace weir
