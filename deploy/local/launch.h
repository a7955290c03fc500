// Builds the command lines of the processes that `weir run`, `weir worker` and `weir profile`
// start.
#pragma once

#include "common/job/job.h"
#include "deploy/local/children.h"

namespace weir {

// The settings that are passed on to child processes. Most are named after their flags.
struct LaunchOptions {
  std::string job;                     // the path of the job file
  std::vector<std::string> overrides;  // each is "key.path=VALUE"
  std::string snapshot;                // if set, a file from which children read the job's text
  std::vector<std::string> command;    // the user's script; empty for a built-in model
  bool script_output_to_log = false;   // sends the script's standard output to the log
  std::string device = "auto";
  bool restart = false;
  std::string resume_from;
  std::string trace;
  std::string loading_energy;  // from EnergyMeter::ExportLoading
  std::string log_level = "info";
  std::string log_format = "text";

  // These differ from one worker to the next.
  std::string name;
  std::string state_dir;
  std::string metrics_host = "127.0.0.1";
  int metrics_port = 0;
};

// Checks that a script is given if, and only if, the job has no built-in model. It also checks that
// the script's program exists, and that --device is not combined with a script.
Status CheckCommandLine(const Job& job, const LaunchOptions& options);

// Returns each process's equal share of this machine's cores, which is at least 1.
int CoresEach(int processes);

// Returns `weir COMMAND JOB` with the overrides, the snapshot, the trace and the log level.
Program DaemonProgram(const LaunchOptions& options, const char* command);

// Returns the program of worker `rank`, out of `count` on this machine. It is `weir worker`, or the
// user's script with Weir's settings in its environment. The caller must have set the name, state
// directory and metrics port in `options` for this worker.
Program WorkerProgram(const Job& job, const LaunchOptions& options, int rank, int count);

}  // namespace weir
