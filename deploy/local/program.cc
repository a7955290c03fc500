#include "deploy/local/program.h"

#include <unistd.h>

#include <filesystem>
#include <sstream>

#include "common/base/files.h"
#include "common/base/process.h"

namespace weir {
namespace {

bool CanRun(const std::string& path) {
  std::error_code unused;
  return access(path.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(path, unused);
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

Status ExecProgram(const Program& program) {
  WEIR_ASSIGN(const Invocation invocation, Invocation::Prepare(program));
  invocation.Execute();
  return Invalid("cannot run '{}': {}", program.words[0], SystemError());
}

}  // namespace weir
