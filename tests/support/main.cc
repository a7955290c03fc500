#include <cstdlib>

#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

int main(int count, char** words) {
  constexpr int kSkipped = 77;
  setenv("RC_PARAMS", "seed=1 max_success=300", /*replace=*/0);
  if (const auto device = weir::TryTestDevice(); !device.ok()) {
    std::printf("SKIPPED: %s\n", weir::Reason(device.status()).c_str());
    return kSkipped;
  }
  return weir::RunTests(count, words);
}
