#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "common/base/files.h"
#include "deploy/local/program.h"

namespace weir {

// Other processes of this program, or scripts. None outlives this object, nor this process if it is
// killed. They never see SIGINT or SIGHUP, so the terminal is the parent's to act on. Start them
// from the main thread: the kernel ends a child when the thread that made it ends.
class Children {
 public:
  struct Exit {
    size_t id;
    bool killed;     // by a signal
    Status outcome;  // in the child's own words
  };
  struct Line {
    std::string child;
    std::string text;
  };
  struct Events {
    std::vector<Line> lines;  // that the children have logged, apart from their last words
    std::vector<Exit> exits;
  };

  Children() = default;
  Children(const Children&) = delete;
  ~Children();

  // No running child may have this id.
  Status Start(size_t id, const std::string& name, Program program);

  // Waits up to `seconds` for any.
  Events Poll(double seconds);

  void Signal(int signal);
  bool Frozen(size_t id) const;
  void Kill(size_t id);
  // So far, of a running child without its own children.
  double CpuSeconds(size_t id) const;
  double PeakBytes(size_t id) const;
  bool running(size_t id) const { return children_.contains(id); }
  bool empty() const { return children_.empty(); }

 private:
  struct Child {
    std::string name;
    pid_t pid = 0;
    bool script = false;  // it leads a process group, which ends with it
    Descriptor errors;
    Descriptor cause;  // the pipe of kCausePipeVariable
    std::string partial_line;
    std::string error_message;
  };

  // Returns whether there was anything to read.
  static bool ReadLog(Child& child, std::vector<Line>& lines);
  static bool HasEnded(const Child& child);
  static int KillAndWait(const Child& child);
  static Exit Reap(size_t id, Child& child, std::vector<Line>& lines);

  std::map<size_t, Child> children_;
};

}  // namespace weir
