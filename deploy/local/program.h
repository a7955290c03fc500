// What a new process runs: this program, or a user's script.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace weir {

struct Program {
  std::vector<std::string> words;  // a script's begin with its command, and this program's do not
  bool script = false;
  bool output_to_log = false;                      // standard output goes where standard error does
  std::map<std::string, std::string> environment;  // over this process's own
};

// Looks in PATH as a shell would. Fails as bad input.
StatusOr<std::string> FindProgram(const std::string& command);

// The arguments of execve, made before a fork because nothing may be allocated after one.
class Invocation {
 public:
  static StatusOr<Invocation> Prepare(const Program& program);
  Invocation(Invocation&&) = default;

  // Returns only if it fails, with errno set.
  void Execute() const;

 private:
  Invocation() = default;

  std::string file_;
  std::vector<std::string> texts_;
  std::vector<char*> words_;  // these two point into texts_
  std::vector<char*> environment_;
};

// Replaces this process. Returns only if it fails.
Status ExecProgram(const Program& program);

}  // namespace weir
