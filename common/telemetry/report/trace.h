#pragma once

#include <memory>
#include <string>

#include "common/base/files.h"

namespace weir {

// Records one process's timeline in the Trace Event JSON format, which Perfetto opens. Several
// processes may append to the same file. Events are written about once a second and the file is
// valid JSON after each write, so a killed process loses only its last second. If the file cannot
// be written or grows too large, tracing stops with a warning.
class Trace {
 public:
  // Creates an empty trace at `path`, or empties an existing one. Fails for a file that is not a
  // trace.
  static Status Clear(const std::string& path);
  // Opens a trace for appending. Returns null for an empty path. It also returns null, with a
  // warning, for a file that cannot be used, because a restarted daemon must not fail over its
  // trace.
  static std::unique_ptr<Trace> Open(const std::string& path, const std::string& process);
  Trace(const Trace&) = delete;
  ~Trace() { Flush(); }

  // Records an activity that lasted `seconds` and ended `ago` seconds before now. `name` must not
  // need escaping in JSON.
  void Span(const char* name, double seconds, double ago = 0);
  // Records an instant event, such as the loss of a worker.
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
  // Unix time minus Now(). Events carry Unix time, so the timelines of different machines line up
  // as well as their clocks do.
  double unix_offset_;
  double last_end_ = 0;
  double next_write_ = 0;
  std::string events_;  // the events that are not written yet, each preceded by a comma
};

}  // namespace weir
