#pragma once

#include <string>

namespace weir {

// Progress on standard error: one line redrawn in place on a terminal, a plain line every few
// seconds elsewhere. Destruction clears the live line.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ~ProgressDisplay() { Draw(""); }

  // Whether it is time for Show.
  bool due() const;
  void Show(const std::string& line);

  // A line that stays.
  void PrintLine(const std::string& line);

 private:
  void Draw(const std::string& line);

  bool live_;
  bool drawn_ = false;
  double next_ = 0;
};

}  // namespace weir
