#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "common/base/files.h"

namespace weir {

// Other processes of this program. None outlives this object, nor this process if it is killed.
// Start them from the main thread: the kernel ends a child when the thread that made it ends.
class Children {
 public:
  Children() = default;
  Children(const Children&) = delete;
  ~Children();

  Status Start(const std::string& name, const std::vector<std::string>& arguments);

  // Waits up to `seconds` for news, and returns the lines that the children have logged, apart
  // from their last words.
  std::vector<std::string> Poll(double seconds);

  // Sends `signal` to every child that still runs.
  void Signal(int signal);
  size_t running() const;

  // The first failure, in the child's own words. A death by signal comes before what the others
  // say about it.
  const Status& failure() const { return failure_; }

 private:
  struct Child {
    std::string name;
    pid_t pid = 0;  // 0 once it has been reaped
    Descriptor errors;
    std::string partial_line;
    std::string last_words;
  };

  static void ReadLog(Child& child, std::vector<std::string>& lines);
  void Reap(Child& child);

  std::vector<Child> children_;
  Status failure_;
  bool signalled_ = false;
};

}  // namespace weir
