// Describes and executes the program of a new process, which is `weir` itself or another program,
// such as a user's script.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace weir {

struct Program {
  // For a script, the first word is its command. For `weir`, these are only the arguments.
  std::vector<std::string> words;
  bool script = false;
  bool output_to_log = false;  // sends standard output to standard error
  // These variables are added to this process's environment, and replace those of the same name.
  std::map<std::string, std::string> environment;
};

// Returns the path of an executable, searching PATH as a shell would. It fails as bad input.
StatusOr<std::string> FindProgram(const std::string& command);

// The arguments of execve. They are prepared before a fork, because the child of a process with
// threads must not allocate memory.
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

// Runs a program with these descriptors as its standard input and output, and waits for it. A
// descriptor of -1 stands for /dev/null. The program is killed after `seconds`, or when the calling
// thread ends. The reason of a failure is the last line of its standard error.
Status RunToEnd(const Program& program, int input, int output, double seconds);

// Replaces this process with the program. It returns only if that fails.
Status ExecProgram(const Program& program);

}  // namespace weir
