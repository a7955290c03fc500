#include "selftest/selftest.h"

#include "cli/support.h"
#include "worker/train/open_device.h"

namespace weir {

Status SelfTestCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const DeviceChoice choice, DeviceChoice::Parse(arguments.device));
  WEIR_ASSIGN(const Json report, SelfTest([&] { return OpenDevice(choice, /*threads=*/0); }));
  WEIR_TRY(Print(arguments.json ? Dump(report) : SelfTestText(report)));
  return Verdict(report);
}

}  // namespace weir
