// The files that run one job under a scheduler. docs/deploy.md describes them.
#pragma once

#include <map>

#include "common/base/text.h"
#include "common/rpc/tls/credentials.h"

namespace weir {

enum class Target : uint8_t { kSystemd, kCloudInit, kKubernetes, kSlurm };
constexpr auto Names(Target) { return NameList("systemd", "cloud-init", "kubernetes", "slurm"); }

inline constexpr int kShardPort = 7070;
inline constexpr int kShardMetricsPort = 9470;
inline constexpr int kWorkerPortOffset = 300;  // beyond those of the most shards

struct DeployOptions {
  std::string target;
  std::string program;
  std::string workdir;
  int metrics_port = kShardMetricsPort;
  bool gpu = false;
  int cpus = 0;
  std::string memory;
  std::string package;
  std::string prepare;
  std::string image;
  std::string kubernetes_namespace = "default";
  std::string volume_size = "10Gi";
  std::string data_claim;
  std::string partition;
  std::string account;
  std::string time;
};

struct DeployedFile {
  std::string text;
  int mode = kPlainFile;
};
using DeployedFiles = std::map<std::string, DeployedFile>;  // by relative path

struct Deployment {
  DeployOptions options;
  std::string name;    // "weir-" and the job's, as a DNS label
  std::string folder;  // where the files go; absolute
  Job job;             // as it is on the machines
  std::string job_text;
  std::vector<std::string> script;
  std::map<Role, Credentials> credentials;  // empty without TLS

  // How long a daemon may take to leave.
  std::string GraceSeconds() const;
  // Shards of one host count up.
  int MetricsPort(int shard) const;
  std::vector<std::string> ShardWords(const std::string& job_path, int shard) const;
  std::vector<std::string> WorkerWords(const std::string& job_path,
                                       const std::vector<std::string>& more) const;
  // By their names in security.dir.
  DeployedFiles TlsFiles(Role role) const;
};

// A file of deploy/templates.
std::string_view DeployTemplate(std::string_view name);

DeployedFiles SystemdFiles(const Deployment& deployment);
DeployedFiles CloudInitFiles(const Deployment& deployment);
DeployedFiles KubernetesFiles(const Deployment& deployment);
DeployedFiles SlurmFiles(const Deployment& deployment);
DeployedFiles MonitoringFiles(const Deployment& deployment, Target target);

}  // namespace weir
