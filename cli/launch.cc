#include "cli/launch.h"

#include <filesystem>

#include "common/base/json.h"
#include "common/base/process.h"
#include "common/job/load.h"
#include "worker/train/open_device.h"

namespace weir {
namespace {

std::string Absolute(const std::string& path) {
  return path.empty() ? path : std::filesystem::absolute(path).string();
}

// An option with an empty value would take the next word for it.
void AddOption(Program& program, const std::string& flag, const std::string& value) {
  if (!value.empty()) program.words.push_back(flag + "=" + value);
}

Program ScriptProgram(const Arguments& arguments, int rank, int count) {
  const Json options = {{"overrides", arguments.overrides},
                        {"snapshot", arguments.snapshot},
                        {"name", arguments.name},
                        {"state_dir", Absolute(arguments.state_dir)},
                        {"trace", Absolute(arguments.trace)},
                        {"metrics_host", arguments.metrics_host},
                        {"metrics_port", arguments.metrics_port},
                        {"log_level", arguments.log_level},
                        {"log_format", arguments.log_format}};
  Program program{.words = arguments.command,
                  .script = true,
                  .output_to_log = arguments.json,
                  .environment = {{"WEIR_JOB", Absolute(arguments.job)},
                                  {"WEIR_OPTIONS", Dump(options, /*indent=*/-1)},
                                  {"LOCAL_RANK", std::to_string(rank)},
                                  {"LOCAL_WORLD_SIZE", std::to_string(count)}}};
  if (count > 1 && std::getenv("OMP_NUM_THREADS") == nullptr)
    program.environment["OMP_NUM_THREADS"] = std::to_string(CoresEach(count));
  return program;
}

}  // namespace

Status CheckCommandLine(const Job& job, const Arguments& arguments) {
  if (job.scripted && arguments.command.empty()) {
    return Invalid(
        "{} has no model, data or training; add them, or end the command line with a script that "
        "brings its own, as in `-- python train.py`",
        arguments.job);
  }
  if (arguments.command.empty()) return OkStatus();
  if (!job.scripted) return Invalid("{}: {}", arguments.job, kScriptBringsItsOwn);
  if (arguments.device != "auto")
    return Invalid("--device: a script chooses its own device, and LOCAL_RANK helps it to");
  return FindProgram(arguments.command[0]).status();
}

int CoresEach(int processes) { return std::max(UsableCores() / processes, 1); }

Program DaemonProgram(const Arguments& arguments, const char* command) {
  Program program{{command, arguments.job, "--log-level=" + arguments.log_level}};
  AddOption(program, "--snapshot", arguments.snapshot);
  for (const std::string& assignment : arguments.overrides)
    program.words.push_back("--set=" + assignment);
  AddOption(program, "--trace", arguments.trace);
  return program;
}

Program WorkerProgram(const Job& job, const Arguments& arguments, int rank, int count) {
  if (job.scripted) return ScriptProgram(arguments, rank, count);
  Program program = DaemonProgram(arguments, "worker");
  if (job.training.threads == 0)
    program.words.push_back(fmt::format("--set=training.threads={}", CoresEach(count)));
  const int gpus = arguments.device == "auto" || arguments.device == "cuda" ? CountGpus() : 0;
  const std::string index = gpus > 1 ? fmt::format(":{}", rank % gpus) : "";
  program.words.insert(
      program.words.end(),
      {"--device=" + arguments.device + index, "--metrics-host=" + arguments.metrics_host,
       fmt::format("--metrics-port={}", arguments.metrics_port)});
  AddOption(program, "--name", arguments.name);
  AddOption(program, "--state-dir", arguments.state_dir);
  return program;
}

}  // namespace weir
