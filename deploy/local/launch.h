// How `weir run` and `weir worker` start the workers of one machine.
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
  std::string trace;
  std::string loading_energy;  // from EnergyMeter::HandOver
  std::string log_level = "info";
  std::string log_format = "text";

  // These differ from one worker to the next.
  std::string name;
  std::string state_dir;
  std::string metrics_host = "127.0.0.1";
  int metrics_port = 0;
};

// Fails unless the job and the command line agree on who trains: Weir itself, or the command.
Status CheckCommandLine(const Job& job, const LaunchOptions& options);

int CoresEach(int processes);

// `command JOB`, with the overrides, as a process of this program.
Program DaemonProgram(const LaunchOptions& options, const char* command);

// Worker `rank` of `count`: a process of this program, or the user's command. The name, state
// directory and metrics port in `options` are its own.
Program WorkerProgram(const Job& job, const LaunchOptions& options, int rank, int count);

}  // namespace weir
