// Generates systemd units, and the cloud-init user data that installs them.
#include <absl/strings/escaping.h>

#include <cmath>

#include "deploy/deployment.h"
#include "deploy/quoting.h"

namespace weir {
namespace {

std::string StartLimit(const Job& job, Role role) {
  constexpr int kStarts = 10;
  constexpr double kLoadingSeconds = 120;
  if (role == Role::kServer) return "StartLimitIntervalSec=0";
  const double wait =
      std::isinf(job.cluster.start_timeout_seconds) ? 0 : job.cluster.start_timeout_seconds;
  return FillTemplate(DeployTemplate("systemd/start-limit.conf"),
                      {{"STARTS", std::to_string(kStarts)},
                       {"SECONDS", fmt::format("{:.0f}", kStarts * (wait + kLoadingSeconds))}});
}

// Returns the files that each machine needs, keyed by its daemon: "shard-K", "worker", "relay-K",
// or "worker-of-relay-K".
std::map<std::string, DeployedFiles> FilesByDaemon(const Deployment& deployment) {
  std::map<std::string, DeployedFiles> by_daemon;
  const std::string& name = deployment.name;
  const auto add = [&](const std::string& daemon, Role role, const std::string& folder,
                       const std::vector<std::string>& words) {
    const bool gpu = role == Role::kWorker && deployment.options.gpu;
    const TemplateValues values = {
        {"NAME", name},
        {"START_LIMIT", StartLimit(deployment.job, role)},
        {"GPU", gpu ? std::string(DeployTemplate("systemd/gpu.conf")) : ""},
        {"START_FLAG", gpu ? "--no-block " : ""},
        {"DAEMON", daemon},
        {"FOLDER", SystemdValue(folder)},
        {"COMMAND", SystemdWords(words)},
        {"GRACE", deployment.GraceSeconds()},
        {"PROGRAM", ShellWord(words[0])},
        {"WORKDIR", ShellWord(folder)}};
    DeployedFiles& files = by_daemon[daemon];
    files[fmt::format("{}-{}.service", name, daemon)] = {
        FillTemplate(DeployTemplate("systemd/daemon.service"), values)};
    files["install.sh"] = {FillTemplate(DeployTemplate("systemd/install.sh"), values),
                           kProgramFile};
    files["job.yaml"] = {deployment.job_text};
    for (const auto& [path, file] : deployment.TlsFiles(role)) files["tls/" + path] = file;
  };
  const std::string job_path = fmt::format("/etc/{}/job.yaml", name);
  for (int shard = 0; shard < deployment.job.cluster.shards; ++shard)
    add(fmt::format("shard-{}", shard), Role::kServer, "/", deployment.ShardWords(job_path, shard));
  std::vector<std::string> more = {fmt::format("--state-dir=/var/lib/{}/worker", name)};
  if (deployment.options.gpu) more.emplace_back("--processes=gpus");
  add("worker", Role::kWorker, deployment.options.workdir, deployment.WorkerWords(job_path, more));
  for (size_t relay = 0; relay < deployment.relays.size(); ++relay) {
    add(fmt::format("relay-{}", relay), Role::kServer, "/", deployment.RelayWords(job_path, relay));
    std::vector<std::string> relayed = more;
    relayed.push_back("--relay=" + deployment.relays[relay].ToString());
    add(fmt::format("worker-of-relay-{}", relay), Role::kWorker, deployment.options.workdir,
        deployment.WorkerWords(job_path, relayed));
  }
  return by_daemon;
}

}  // namespace

DeployedFiles SystemdFiles(const Deployment& deployment) {
  DeployedFiles all;
  for (const auto& [daemon, files] : FilesByDaemon(deployment)) {
    for (const auto& [path, file] : files) all[fmt::format("{}/{}", daemon, path)] = file;
  }
  return all;
}

DeployedFiles CloudInitFiles(const Deployment& deployment) {
  const DeployOptions& options = deployment.options;
  DeployedFiles all;
  for (auto [daemon, files] : FilesByDaemon(deployment)) {
    const std::string folder = fmt::format("/root/{}-{}", deployment.name, daemon);
    files["first-boot.sh"] = {
        FillTemplate(DeployTemplate("cloud-init/first-boot.sh"),
                     {{"PACKAGE", ShellWord(options.package)},
                      {"PREPARE", ShellWord(daemon.starts_with("worker") ? options.prepare : "")}}),
        kProgramFile};
    std::string entries;
    for (const auto& [path, file] : files) {
      entries += FillTemplate(DeployTemplate("cloud-init/file.yaml"),
                              {{"PATH", fmt::format("{}/{}", folder, path)},
                               {"MODE", file.mode == kProgramFile ? "0700" : "0600"},
                               {"CONTENT", absl::Base64Escape(file.text)}});
    }
    all[daemon + ".yaml"] = {FillTemplate(DeployTemplate("cloud-init/user-data.yaml"),
                                          {{"FILES", entries}, {"FOLDER", folder}}),
                             kSecretFile};
  }
  return all;
}

}  // namespace weir
