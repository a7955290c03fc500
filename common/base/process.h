// What a process knows about itself and its machine.
#pragma once

#include <cstdint>
#include <string>

namespace weir {

// From now on SIGINT, SIGTERM and SIGHUP only set the flag that LeaveRequested reads. Another, more
// than a second later, ends the process at once. Sooner it is an echo: one sent to a whole process
// group arrives again from the parent.
void CatchLeaveSignals();
bool LeaveRequested();

std::string HostName();
// The same in all processes of a running kernel, containers included; 0 if it cannot be read.
uint64_t BootId();
int UsableCores();
int64_t MachineMemoryBytes();

// The path of the running program.
std::string ProgramPath();
// Where a plug-in that came with it would be.
std::string PluginPath(const char* file);

// A number that no other process will draw, and never 0.
uint64_t UniqueId();

}  // namespace weir
