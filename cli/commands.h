// The subcommands of `weir`, each in its own file. main.cc parses the command line into Arguments.
// A command checks its flags, calls the lower layers and prints the result to standard output. It
// returns a failure without printing it, and main turns that into a message and an exit status.
#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/job.h"
#include "deploy/deployment.h"
#include "planner/options.h"
#include "server/service/resume.h"

namespace weir {

// The flags that only `weir analyze` has. docs/planning.md describes them.
struct AnalyzeArguments {
  std::string gpu;
  std::optional<double> tflops;
  std::optional<double> gb_per_second;
  std::optional<double> memory_gb;
  std::vector<std::string> runs;
  std::optional<double> target_error;
  ModelOptions model;
};

// The flags of all subcommands, named as in main.cc. A flag that the chosen subcommand does not
// have keeps its default.
struct Arguments {
  std::string job;
  // A file that holds the job's text as it was when `weir run` started. Only its children get one.
  std::string snapshot;
  std::vector<std::string> overrides;
  std::vector<std::string> command;  // the words after --, which start the user's script
  std::string log_level = "info";
  std::string log_format = "text";
  bool json = false;
  StartOptions start;
  bool cold = false;

  int shard = 0;
  int threads = 0;
  std::string listen;
  std::string relay;
  std::string name;
  std::string state_dir;
  std::string trace;
  std::string loading_energy;
  std::string processes = "1";
  std::string device = "auto";
  std::string metrics_host = "127.0.0.1";
  int metrics_port = 0;

  std::string server;
  std::string checkpoint;
  std::string output;

  std::string model;
  DataFiles files;
  std::string delimiter;
  std::string decimal;
  std::string missing;
  std::string cache;

  std::optional<int> days;
  bool renew = false;
  std::vector<std::string> folders;
  DeployOptions deploy;

  AnalyzeArguments analyze;
  double profile_seconds = kDefaultProfileSeconds;
  std::string deadline;
  std::optional<double> budget;
  PlannerOptions planner;
};

Status RunCommand(const Arguments& arguments);
Status ServerCommand(const Arguments& arguments);
Status WorkerCommand(const Arguments& arguments);
Status RelayCommand(const Arguments& arguments);
Status CheckCommand(const Arguments& arguments);
Status StatusCommand(const Arguments& arguments);
Status StopCommand(const Arguments& arguments);
Status ExportCommand(const Arguments& arguments);
Status EvalCommand(const Arguments& arguments);
Status PredictCommand(const Arguments& arguments);
Status AnalyzeCommand(const Arguments& arguments);
Status ProfileCommand(const Arguments& arguments);
Status PlanCommand(const Arguments& arguments);
Status CertsCommand(const Arguments& arguments);
Status DeployCommand(const Arguments& arguments);
Status ReportCommand(const Arguments& arguments);
Status SelfTestCommand(const Arguments& arguments);

}  // namespace weir
