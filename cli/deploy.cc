
#include <regex>

#include "cli/support.h"
#include "common/base/json.h"
#include "deploy/quoting.h"
#include "deploy/write_deployment.h"

namespace weir {
namespace {

// Rejects options that do not apply to the target. It also checks each value against a pattern,
// because some are written where the file format has no quoting, or allows only certain values.
Status CheckOptions(const DeployOptions& options, Target target) {
  using enum Target;
  struct Rule {
    const char* flag;
    std::string value;
    std::vector<Target> targets;
    const char* pattern = nullptr;
    const char* expected = nullptr;
  };
  const DeployOptions usual;
  const auto changed = [](const std::string& value, const std::string& fallback) {
    return value == fallback ? "" : value;
  };
  constexpr const char* kLabel = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?";
  constexpr const char* kSize = "[1-9][0-9]{0,8}[MGT]i?";
  const std::vector<Rule> rules = {
      {"--cpus", options.cpus > 0 ? "given" : "", {kKubernetes, kSlurm}},
      {"--metrics-port",
       options.metrics_port != usual.metrics_port ? "given" : "",
       {kSystemd, kCloudInit}},
      {"--relay", options.relays.empty() ? "" : "given", {kSystemd, kCloudInit}},
      {"--memory",
       options.memory,
       {kKubernetes, kSlurm},
       target == kSlurm ? "[1-9][0-9]{0,8}[MGT]" : kSize,
       "a size such as 8G"},
      {"--package", options.package, {kCloudInit}, "https://[!-~]{1,2000}", "an https URL"},
      {"--prepare", options.prepare, {kCloudInit}},
      {"--image", options.image, {kKubernetes}, "[!-~]{1,500}", "an image's name"},
      {"--namespace",
       changed(options.kubernetes_namespace, usual.kubernetes_namespace),
       {kKubernetes},
       kLabel,
       "a DNS label"},
      {"--volume-size",
       changed(options.volume_size, usual.volume_size),
       {kKubernetes},
       "0|[1-9][0-9]{0,8}[MGT]i?",
       "a size such as 10Gi, or 0"},
      {"--data-claim",
       options.data_claim,
       {kKubernetes},
       "[a-z0-9][-a-z0-9.]{0,252}",
       "a claim's name"},
      {"--partition", options.partition, {kSlurm}, "[-A-Za-z0-9_.,]{1,200}", "a partition's name"},
      {"--account", options.account, {kSlurm}, "[-A-Za-z0-9_.@]{1,200}", "an account's name"},
      {"--time",
       options.time,
       {kSlurm},
       "(?!0*[0-4](:[0-9]+)?$|0+:0*[0-4]:|0+-0+(:0*[0-4](:|$)|$))([0-9]{1,4}-)?[0-9]{1,6}(:[0-9]{1,"
       "2}){0,2}",
       "five minutes or more as Slurm writes it, such as 90, 4:00:00 or 2-00"}};
  for (const Rule& rule : rules) {
    if (rule.value.empty()) continue;
    if (std::ranges::count(rule.targets, target) == 0)
      return Invalid("{} does not apply to --target {}", rule.flag, NameOf(target));
    if (rule.pattern != nullptr && !std::regex_match(rule.value, std::regex(rule.pattern)))
      return Invalid("{}: expected {}, found '{}'", rule.flag, rule.expected, rule.value);
  }
  return OkStatus();
}

std::string NextStep(const Deployment& deployment, Target target, const std::string& folder) {
  std::string data =
      fmt::format("workers look for the job's files in {}\n", OneLine(deployment.options.workdir));
  if (!deployment.relays.empty())
    data +=
        "in the region of relay K, one machine runs relay-K and the workers worker-of-relay-K\n";
  switch (target) {
    case Target::kSystemd:
      return data +
             "next: copy shard-K or worker to each machine, and run its install.sh there as root\n";
    case Target::kCloudInit:
      return data + "next: start each machine with shard-K.yaml or worker.yaml as its user data\n";
    case Target::kKubernetes:
      return data + "next: kubectl apply -f " + OneLine(ShellWord(folder + "/manifests")) + "\n";
    case Target::kSlurm:
      break;
  }
  return data + "next: sbatch " + OneLine(ShellWord(folder + "/job.sbatch")) + "\n";
}

}  // namespace

Status DeployCommand(const Arguments& arguments) {
  const std::optional<Target> target = FromName<Target>(arguments.deploy.target);
  if (!target)
    return Invalid("--target: unknown value '{}'{}", arguments.deploy.target,
                   ListChoices(Names(Target{})));
  WEIR_TRY(CheckOptions(arguments.deploy, *target));
  const DeployRequest request{.job = arguments.job,
                              .overrides = arguments.overrides,
                              .script = arguments.command,
                              .output = arguments.output,
                              .options = arguments.deploy};
  WEIR_ASSIGN(const WrittenDeployment written, WriteDeployment(request, *target));
  const auto& [deployment, files] = written;
  Json report = {{"name", deployment.name},
                 {"dir", arguments.output},
                 {"workdir", deployment.options.workdir}};
  for (const auto& [path, file] : files) report["files"].push_back(path);
  return Print(arguments.json ? Dump(report)
                              : fmt::format("wrote {} files for {} in {}\n{}", files.size(),
                                            deployment.name, OneLine(arguments.output),
                                            NextStep(deployment, *target, arguments.output)));
}

}  // namespace weir
