#include "deploy/local/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>

#include "common/base/files.h"
#include "common/base/time.h"

namespace weir {
namespace {

constexpr double kLiveSeconds = 0.25;
constexpr double kPlainSeconds = 2;

bool CanRedraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace

ProgressDisplay::ProgressDisplay()
    : live_(CanRedraw()), next_(Now() + (live_ ? kLiveSeconds : kPlainSeconds)) {}

bool ProgressDisplay::due() const { return Now() >= next_; }

void ProgressDisplay::Show(const std::string& line) {
  next_ = Now() + (live_ ? kLiveSeconds : kPlainSeconds);
  live_ ? Draw(line) : PrintLine(line);
}

void ProgressDisplay::PrintLine(const std::string& line) {
  Draw("");
  WriteAll(STDERR_FILENO, line + "\n");
}

void ProgressDisplay::Draw(const std::string& line) {
  if (line.empty() && !drawn_) return;
  drawn_ = !line.empty();
  // The line is cut to the terminal's width, because a wrapped line cannot be redrawn.
  winsize window{};
  const bool sized = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 1;
  WriteAll(STDERR_FILENO,
           "\r" + line.substr(0, sized ? window.ws_col - 1 : line.size()) + "\x1b[K");
}

}  // namespace weir
