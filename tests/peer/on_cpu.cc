#include "common/params/device/cpu_device.h"
#include "selftest/probe.h"
#include "tests/peer/rig.h"

namespace weir {

std::unique_ptr<Device> OpenPeerDevice() { return std::make_unique<CpuDevice>(1); }
StatusOr<std::unique_ptr<Communicator>> OpenPeerCommunicator() {
  return Must(LoadCommunicator())();
}

std::vector<Variant> VariantsToTest() {
  return {{Algorithm::kHalving}, {Algorithm::kLibrary}, {Algorithm::kRing}, {Algorithm::kAuto}};
}
void Prepare(const Variant& /*variant*/, ProcessGroup& /*group*/) {}

}  // namespace weir
