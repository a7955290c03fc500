// What a process knows about itself and its machine.
#pragma once

#include <cstdint>
#include <string>

namespace weir {

// From now on SIGINT and SIGTERM only set the flag that LeaveRequested reads. A second signal of
// the same kind ends the process at once.
void CatchLeaveSignals();
bool LeaveRequested();

std::string HostName();
int UsableCores();
int64_t MachineMemoryBytes();

// The path of the running program.
std::string ProgramPath();

// A number that no other process will draw, and never 0.
uint64_t UniqueId();

}  // namespace weir
