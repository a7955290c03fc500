// What a process knows about itself and its machine.
#pragma once

#include <cstdint>
#include <string>

namespace weir {

// After this call, SIGINT, SIGTERM and SIGHUP only set the flag that LeaveRequested reads. A second
// signal more than a second after the first ends the process at once. One that comes sooner is
// ignored, because a signal sent to a whole process group arrives again when the parent forwards
// it.
void CatchLeaveSignals();
bool LeaveRequested();

std::string HostName();
// Returns a number that is the same in all processes on a running kernel, including those in
// containers. Returns 0 if it cannot be read.
uint64_t BootId();
// Returns the number of cores in this process's affinity mask.
int UsableCores();
int64_t MachineMemoryBytes();
// The machine's memory, or the limit of the container that this process is in if that is less.
int64_t UsableMemoryBytes();

// Makes malloc keep up to 64 MB of freed memory. By default it returns far smaller amounts to the
// system, and a process that allocates a few megabytes in each step has page faults for all of
// them.
void KeepFreedMemory();

// Returns the path of the running program.
std::string ProgramPath();
// Returns the path of a plug-in that is installed with this program. The file may not exist.
std::string PluginPath(const char* file);

// Returns a random 64-bit number that is never 0, for use as an id that is unique among processes.
uint64_t UniqueId();

}  // namespace weir
