// What the suite needs of the device under test.
#pragma once

#include "common/params/device/device.h"
#include "peer/process_group.h"

namespace weir {

std::unique_ptr<Device> OpenPeerDevice();

// A fabric, perhaps wrapped to suit that device.
StatusOr<std::unique_ptr<Communicator>> OpenPeerCommunicator();

struct Way {
  Algorithm algorithm;
  bool direct = false;  // MPI is to take the GPU's pointers
};
std::vector<Way> WaysToTest();
void Prepare(const Way& way, ProcessGroup& group);

}  // namespace weir
