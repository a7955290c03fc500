#pragma once

#include <memory>
#include <string>

#include "common/base/files.h"

namespace weir {

// One process's timeline, in the Trace Event JSON that Perfetto opens. Several processes may add to
// one file, and it is whole JSON after each write, so a killed one loses only its last second.
// A trace that cannot be written, or has grown too large, stops with a warning.
class Trace {
 public:
  // Begins an empty trace. Fails for a file that holds anything else.
  static Status Clear(const std::string& path);
  // Adds to the file. Null for an empty path or, with a warning, for one that will not do: a daemon
  // that is restarted must not fail for its trace.
  static std::unique_ptr<Trace> Open(const std::string& path, const std::string& process);
  Trace(const Trace&) = delete;
  ~Trace() { Flush(); }

  // Something that ended `ago` seconds before now. `name` needs no escaping in JSON.
  void Span(const char* name, double seconds, double ago = 0);
  // A moment, such as a worker's loss.
  void Mark(const std::string& text);
  void Flush();

 private:
  Trace(std::string path, Descriptor file);
  // Returns false, and keeps the events, while another process is writing.
  bool Write();
  void WriteIfDue(double now);
  void Stop(const std::string& reason);

  std::string path_;
  Descriptor file_;
  uint32_t process_;
  double
      unix_offset_;  // less Now(), so that machines' timelines line up as well as their clocks do
  double last_end_ = 0;
  double next_write_ = 0;
  std::string events_;  // each after a comma
};

}  // namespace weir
