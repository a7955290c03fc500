#include <cstdlib>

#include "tests/support/fixtures.h"
#include "worker/train/open_device.h"

namespace weir {

StatusOr<TrainingDevice> TryTestDevice() {
  const char* name = std::getenv("WEIR_TEST_DEVICE");
  WEIR_ASSIGN(const DeviceChoice choice, DeviceChoice::Parse(name != nullptr ? name : "cpu"));
  return OpenDevice(choice, /*threads=*/2);
}

}  // namespace weir
