// The functions that each test program defines to run the suite on its device.
#pragma once

#include "common/params/device/device.h"
#include "peer/process_group.h"

namespace weir {

std::unique_ptr<Device> OpenPeerDevice();

// Opens a communicator, which may be wrapped to suit that device.
StatusOr<std::unique_ptr<Communicator>> OpenPeerCommunicator();

struct Variant {
  Algorithm algorithm;
  bool direct = false;  // whether MPI is given pointers to GPU memory
};
std::vector<Variant> VariantsToTest();
// Sets up the fakes, if there are any, before an AllReduce is created.
void Prepare(const Variant& variant, ProcessGroup& group);

}  // namespace weir
