#include "deploy/local/launch.h"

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

// An empty value is left out, because the parser would take the next word as the value.
void AddOption(Program& program, const std::string& flag, const std::string& value) {
  if (!value.empty()) program.words.push_back(flag + "=" + value);
}

Program ScriptProgram(const LaunchOptions& options, int rank, int count) {
  const Json settings = {{"overrides", options.overrides},
                         {"snapshot", options.snapshot},
                         {"name", options.name},
                         {"state_dir", Absolute(options.state_dir)},
                         {"trace", Absolute(options.trace)},
                         {"metrics_host", options.metrics_host},
                         {"metrics_port", options.metrics_port},
                         {"log_level", options.log_level},
                         {"log_format", options.log_format},
                         {"inside_torchrun", std::getenv("TORCHELASTIC_RUN_ID") != nullptr}};
  Program program{.words = options.command,
                  .script = true,
                  .output_to_log = options.script_output_to_log,
                  .environment = {{"WEIR_JOB", Absolute(options.job)},
                                  {"WEIR_OPTIONS", Dump(settings, /*indent=*/-1)},
                                  {"LOCAL_RANK", std::to_string(rank)},
                                  {"LOCAL_WORLD_SIZE", std::to_string(count)}}};
  // Frameworks take LOCAL_RANK to mean that torch.distributed is set up. These make each script a
  // process group of its own, on a port that the system chooses.
  for (const auto& [name, value] :
       {std::pair("RANK", "0"), std::pair("WORLD_SIZE", "1"), std::pair("MASTER_ADDR", "127.0.0.1"),
        std::pair("MASTER_PORT", "0")}) {
    if (std::getenv(name) == nullptr) program.environment[name] = value;
  }
  if (count > 1 && std::getenv("OMP_NUM_THREADS") == nullptr)
    program.environment["OMP_NUM_THREADS"] = std::to_string(CoresEach(count));
  return program;
}

}  // namespace

Status CheckCommandLine(const Job& job, const LaunchOptions& options) {
  if (job.scripted && options.command.empty()) {
    return Invalid(
        "{} has no model, data or training; add them, or end the command line with a script that "
        "brings its own, as in `-- python train.py`",
        options.job);
  }
  if (options.command.empty()) return OkStatus();
  if (!job.scripted) return Invalid("{}: {}", options.job, kScriptBringsItsOwn);
  if (options.device != "auto")
    return Invalid("--device: a script chooses its own device, and LOCAL_RANK helps it to");
  return FindProgram(options.command[0]).status();
}

int CoresEach(int processes) { return std::max(UsableCores() / processes, 1); }

Program DaemonProgram(const LaunchOptions& options, const char* command) {
  Program program{{command, options.job, "--log-level=" + options.log_level}};
  AddOption(program, "--snapshot", options.snapshot);
  for (const std::string& assignment : options.overrides)
    program.words.push_back("--set=" + assignment);
  AddOption(program, "--trace", options.trace);
  return program;
}

Program WorkerProgram(const Job& job, const LaunchOptions& options, int rank, int count) {
  if (job.scripted) return ScriptProgram(options, rank, count);
  Program program = DaemonProgram(options, "worker");
  if (job.training.threads == 0)
    program.words.push_back(fmt::format("--set=training.threads={}", CoresEach(count)));
  const int gpus = options.device == "auto" || options.device == "cuda" ? CountGpus() : 0;
  const std::string index = gpus > 1 ? fmt::format(":{}", rank % gpus) : "";
  program.words.insert(
      program.words.end(),
      {"--device=" + options.device + index, "--metrics-host=" + options.metrics_host,
       fmt::format("--metrics-port={}", options.metrics_port)});
  AddOption(program, "--name", options.name);
  AddOption(program, "--state-dir", options.state_dir);
  return program;
}

}  // namespace weir
