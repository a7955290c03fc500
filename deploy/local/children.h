#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/files.h"
#include "common/base/program.h"

namespace weir {

// Starts and watches child processes, each of which is `weir` itself or a script. No child outlives
// this object, or this process if it is killed. Children do not receive the terminal's SIGINT or
// SIGHUP, so the parent decides what those mean. Start children from the main thread, because the
// kernel kills a child when the thread that started it ends. The class is not thread-safe.
class Children {
 public:
  struct Exit {
    size_t id;
    bool killed;     // whether a signal ended it
    Status outcome;  // has the child's own error message, if it printed one
  };
  struct Line {
    std::string child;
    std::string text;
  };
  struct Events {
    std::vector<Line> lines;  // their log lines, except for the message that is in `outcome`
    std::vector<Exit> exits;
  };

  Children() = default;
  Children(const Children&) = delete;
  ~Children();

  // The caller chooses `id`, which no running child may have. `name` appears in messages.
  Status Start(size_t id, const std::string& name, Program program);

  // Waits up to `seconds` for a child to log or exit. Each exit is reported once, after which its
  // id may be used again.
  Events Poll(double seconds);

  // Sends the signal to every running child.
  void Signal(int signal);
  // Whether the child is running but suspended, as by SIGSTOP.
  bool Frozen(size_t id) const;
  // Sends SIGKILL to a running child. A later Poll reports its exit.
  void Kill(size_t id);
  // These return the CPU time and the peak resident memory of a running child so far. They do not
  // count the child's own children.
  double CpuSeconds(size_t id) const;
  double PeakBytes(size_t id) const;
  bool running(size_t id) const { return children_.contains(id); }
  bool empty() const { return children_.empty(); }

 private:
  struct Child {
    std::string name;
    pid_t pid = 0;
    bool script = false;  // a script leads a process group, which is killed with it
    Descriptor errors;
    std::string partial_line;
    std::string error_message;
    std::optional<std::string> cause_name;  // a child that is Weir 0.1 reports none
  };

  // Reads one piece of the child's standard error, and returns whether there was any.
  static bool ReadLog(Child& child, std::vector<Line>& lines);
  static bool HasEnded(const Child& child);
  static int KillAndWait(const Child& child);
  static Exit Reap(size_t id, Child& child, std::vector<Line>& lines);

  std::map<size_t, Child> children_;
};

}  // namespace weir
