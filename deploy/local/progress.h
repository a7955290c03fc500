#pragma once

#include <string>

namespace weir {

// Shows a job's progress on standard error. On a terminal it redraws one line in place, and
// otherwise it prints a line every two seconds. The destructor erases the redrawn line.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ~ProgressDisplay() { Draw(""); }

  // Whether enough time has passed since the last call of Show to call it again.
  bool due() const;
  void Show(const std::string& line);

  // Prints a permanent line, after erasing the progress line.
  void PrintLine(const std::string& line);

 private:
  void Draw(const std::string& line);

  bool live_;
  bool drawn_ = false;
  double next_ = 0;
};

}  // namespace weir
