#include "deploy/deployment.h"
#include "deploy/quoting.h"

namespace weir {

DeployedFiles SlurmFiles(const Deployment& deployment) {
  const DeployOptions& options = deployment.options;
  std::string directives;
  for (const auto& [flag, value] : TemplateValues{{"partition", options.partition},
                                                  {"account", options.account},
                                                  {"time", options.time},
                                                  {"mem", options.memory},
                                                  {"gpus-per-task", options.gpu ? "1" : ""}}) {
    if (!value.empty()) directives += fmt::format("#SBATCH --{}={}\n", flag, value);
  }
  const Job& job = deployment.job;
  const TemplateValues values = {
      {"NAME", deployment.name},
      {"OPTIONS", directives},
      {"WORKERS", std::to_string(job.cluster.workers)},
      {"SHARDS", std::to_string(job.cluster.shards)},
      {"CPUS", std::to_string(std::max(options.cpus, 1))},
      {"FOLDER", ShellWord(deployment.folder)},
      {"WORKDIR", ShellWord(options.workdir)},
      {"OUTPUT", ShellWord(job.output)},
      {"PROGRAM", ShellWord(options.program)},
      {"WORKER_WORDS", job.scripted  ? "-- " + ShellWords(deployment.script)
                       : options.gpu ? "--device=cuda"
                                     : ""}};
  return {{"job.sbatch", {FillTemplate(DeployTemplate("slurm/job.sbatch"), values), kProgramFile}},
          {"daemon.sh", {FillTemplate(DeployTemplate("slurm/daemon.sh"), values), kProgramFile}}};
}

}  // namespace weir
