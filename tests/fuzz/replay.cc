#include "common/base/files.h"
#include "tests/fuzz/target.h"

int main(int count, char** words) {
  for (int i = 1; i < count; ++i) {
    const weir::StatusOr<std::string> input = weir::ReadFile(words[i], 1 << 20);
    weir::Require(input.ok(), "the input can be read");
    Fuzz(*input);
  }
  return count > 1 ? 0 : 1;
}
