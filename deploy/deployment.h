// Generates the files that run one job under a scheduler. docs/deploy.md describes them. Nothing
// here writes to disk; write_deployment.h does that.
#pragma once

#include <map>

#include "common/base/text.h"
#include "common/rpc/tls/credentials.h"

namespace weir {

enum class Target : uint8_t { kSystemd, kCloudInit, kKubernetes, kSlurm };
constexpr auto Names(Target) { return NameList("systemd", "cloud-init", "kubernetes", "slurm"); }

inline constexpr int kShardPort = 7070;
inline constexpr int kShardMetricsPort = 9470;
// A worker's metrics port is this far above the first shard's. A job has at most 256 shards, so the
// ports cannot collide.
inline constexpr int kWorkerPortOffset = 300;
// The same for a relay's.
inline constexpr int kRelayPortOffset = 280;

// Kubernetes waits up to ten minutes before it replaces a Job's pod, and a volume can take six more
// to leave a lost node. This is the least cluster.start_timeout that allows for both.
inline constexpr int kKubernetesStartSeconds = 1200;

// The flags of `weir deploy`, whose --help describes them. An empty string means that the flag was
// not given.
struct DeployOptions {
  std::string target;
  std::string program;
  std::string workdir;
  int metrics_port = kShardMetricsPort;
  std::vector<std::string> relays;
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
using DeployedFiles = std::map<std::string, DeployedFile>;  // keyed by path within the folder

// Everything that the generated files depend on.
struct Deployment {
  DeployOptions options;
  std::string name;    // "weir-" and the job's name, as a DNS label
  std::string folder;  // the absolute path of the folder for the files
  Job job;             // the job with the paths and addresses that the machines will use
  std::string job_text;
  std::vector<std::string> script;
  std::vector<Address> relays;
  std::map<Role, Credentials> credentials;  // empty without TLS
  DeployedFiles metrics_credentials;        // empty without security.metrics_tls

  // How long the scheduler should let a daemon shut down after SIGTERM before it kills it.
  std::string GraceSeconds() const;
  // Shards on the same host get consecutive ports, starting at --metrics-port.
  int MetricsPort(int shard) const;
  // These return a daemon's command line. `more` holds additional flags for the worker.
  std::vector<std::string> ShardWords(const std::string& job_path, int shard) const;
  std::vector<std::string> RelayWords(const std::string& job_path, size_t relay) const;
  std::vector<std::string> WorkerWords(const std::string& job_path,
                                       const std::vector<std::string>& more) const;
  // Returns the TLS files that this role needs, keyed by their names in security.dir.
  DeployedFiles TlsFiles(Role role) const;
};

// Returns a file of deploy/templates, which the build embeds. It aborts if there is no such file.
std::string_view DeployTemplate(std::string_view name);

// Each of these returns the files that are specific to one target.
DeployedFiles SystemdFiles(const Deployment& deployment);
DeployedFiles CloudInitFiles(const Deployment& deployment);
DeployedFiles KubernetesFiles(const Deployment& deployment);
DeployedFiles SlurmFiles(const Deployment& deployment);
// Returns the Prometheus configuration, its alerts and the Grafana dashboard.
DeployedFiles MonitoringFiles(const Deployment& deployment, Target target);

}  // namespace weir
