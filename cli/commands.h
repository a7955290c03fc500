// The subcommands of `weir`, one file each. main.cc turns the command line into Arguments.
#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/job.h"

namespace weir {

struct Arguments {
  std::string job;
  std::string snapshot;  // a file with the job's text as it was when `weir run` began
  std::vector<std::string> overrides;
  std::vector<std::string> command;  // after --
  std::string log_level = "info";
  bool json = false;
  bool restart = false;
  bool cold = false;

  int shard = 0;
  int threads = 0;
  std::string listen;
  std::string name;
  std::string state_dir;
  std::string trace;
  std::string loading_energy;
  std::string processes = "1";
  std::string device = "auto";
  std::string metrics_host = "127.0.0.1";
  int metrics_port = 0;

  std::string server;
  std::string output;

  std::string model;
  DataFiles files;
  std::string delimiter;
  std::string decimal;
  std::string missing;
  std::string cache;
};

Status RunCommand(const Arguments& arguments);
Status ServerCommand(const Arguments& arguments);
Status WorkerCommand(const Arguments& arguments);
Status CheckCommand(const Arguments& arguments);
Status StatusCommand(const Arguments& arguments);
Status StopCommand(const Arguments& arguments);
Status ExportCommand(const Arguments& arguments);
Status EvalCommand(const Arguments& arguments);
Status PredictCommand(const Arguments& arguments);
Status SelfTestCommand(const Arguments& arguments);

}  // namespace weir
