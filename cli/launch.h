// How `weir run` and `weir worker` start the workers of one machine.
#pragma once

#include "cli/commands.h"
#include "deploy/local/children.h"

namespace weir {

// Fails unless the job and the command line agree on who trains: Weir itself, or the command.
Status CheckCommandLine(const Job& job, const Arguments& arguments);

int CoresEach(int processes);

// `command JOB`, with the overrides, as a process of this program.
Program DaemonProgram(const Arguments& arguments, const char* command);

// Worker `rank` of `count`: a process of this program, or the user's command. The name, state
// directory and metrics port in `arguments` are its own.
Program WorkerProgram(const Job& job, const Arguments& arguments, int rank, int count);

}  // namespace weir
