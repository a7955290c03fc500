#include "common/base/program.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <sstream>

#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/base/time.h"

namespace weir {
namespace {

bool CanRun(const std::string& path) {
  std::error_code unused;
  return access(path.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(path, unused);
}

std::string LastLine(const Descriptor& file) {
  constexpr off_t kMostBytes = 1000;
  const off_t size = lseek(file.get(), 0, SEEK_END);
  std::string text(std::clamp<off_t>(size, 0, kMostBytes), '\0');
  if (pread(file.get(), text.data(), text.size(), size - std::ssize(text)) < 0) return "";
  text.erase(text.find_last_not_of('\n') + 1);
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace

StatusOr<std::string> FindProgram(const std::string& command) {
  const char* advice = command.ends_with(".py") ? "; put `python` before it" : "";
  if (command.find('/') != std::string::npos) {
    if (CanRun(command)) return command;
    return Invalid("cannot run '{}': it is missing or not executable{}", command, advice);
  }
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "/usr/bin:/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::string file = fmt::format("{}/{}", folder.empty() ? "." : folder, command);
    if (CanRun(file)) return file;
  }
  return Invalid("cannot run '{}': it is not in PATH{}", command, advice);
}

StatusOr<Invocation> Invocation::Prepare(const Program& program) {
  Invocation made;
  if (program.script) {
    WEIR_ASSIGN(made.file_, FindProgram(program.words.at(0)));
  } else {
    // The executable may have been removed since this process started. /proc/self/exe still works.
    made.texts_.push_back(ProgramPath());
    made.file_ = CanRun(made.texts_[0]) ? made.texts_[0] : "/proc/self/exe";
  }
  made.texts_.insert(made.texts_.end(), program.words.begin(), program.words.end());
  const size_t words = made.texts_.size();
  for (const auto& [name, value] : program.environment)
    made.texts_.push_back(fmt::format("{}={}", name, value));
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!program.environment.contains(text.substr(0, text.find('=')))) made.texts_.push_back(text);
  }
  for (size_t i = 0; i < made.texts_.size(); ++i)
    (i < words ? made.words_ : made.environment_).push_back(made.texts_[i].data());
  made.words_.push_back(nullptr);
  made.environment_.push_back(nullptr);
  return made;
}

void Invocation::Execute() const { execve(file_.c_str(), words_.data(), environment_.data()); }

Status RunToEnd(const Program& program, int input, int output, double seconds) {
  const std::string& name = program.words.at(0);
  WEIR_ASSIGN(const Invocation invocation, Invocation::Prepare(program));
  const Descriptor errors(memfd_create("errors", MFD_CLOEXEC));
  const Descriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  const pid_t parent = getpid();
  const pid_t pid = errors.valid() && nothing.valid() ? fork() : -1;
  if (pid < 0) return Failed("cannot start {}: {}", name, SystemError());
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setsid();  // a signal to the parent's group must not interrupt it
    dup2(input < 0 ? nothing.get() : input, STDIN_FILENO);
    dup2(output < 0 ? nothing.get() : output, STDOUT_FILENO);
    dup2(errors.get(), STDERR_FILENO);
    if (getppid() == parent) invocation.Execute();
    _exit(1);
  }
  int status = 0;
  for (const double end = Now() + seconds; waitpid(pid, &status, WNOHANG) == 0;) {
    if (Now() > end) {
      kill(pid, SIGKILL);
      waitpid(pid, &status, 0);
      return Failed("{} did not finish within {}", name, HumanSeconds(seconds));
    }
    absl::SleepFor(absl::Milliseconds(20));
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return OkStatus();
  return Failed("{} failed: {}", name, LastLine(errors));
}

Status ExecProgram(const Program& program) {
  WEIR_ASSIGN(const Invocation invocation, Invocation::Prepare(program));
  invocation.Execute();
  return Invalid("cannot run '{}': {}", program.words[0], SystemError());
}

}  // namespace weir
