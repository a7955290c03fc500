#include "deploy/deployment.h"

#include <algorithm>

#include "deploy/quoting.h"

namespace weir {

std::string Deployment::GraceSeconds() const {
  constexpr double kSavingSeconds = 20;
  return fmt::format("{:.0f}", std::min(job.cluster.step_timeout_seconds +
                                            job.cluster.worker_timeout_seconds + kSavingSeconds,
                                        86400.0));
}

int Deployment::MetricsPort(int shard) const {
  const std::vector<Address>& servers = job.cluster.servers;
  return options.metrics_port +
         static_cast<int>(std::ranges::count(servers.begin(), servers.begin() + shard,
                                             servers[shard].host, &Address::host));
}

namespace {

// Daemons listen on all interfaces, because a cloud VM often cannot bind the address at which other
// machines reach it.
std::string AnyHost(const Address& like) {
  return like.host.find(':') == std::string::npos ? "0.0.0.0" : "::";
}

Address Bound(const Address& listed) {
  return {listed.IsLoopback() ? listed.host : AnyHost(listed), listed.port};
}

// Appends the flags of a daemon that other machines call at `listed`.
std::vector<std::string> Listening(std::vector<std::string> words, const Address& listed,
                                   int metrics_port) {
  const Address bound = Bound(listed);
  words.insert(words.end(), {"--listen=" + bound.ToString(), "--metrics-host=" + bound.host,
                             fmt::format("--metrics-port={}", metrics_port)});
  return words;
}

}  // namespace

std::vector<std::string> Deployment::ShardWords(const std::string& job_path, int shard) const {
  return Listening({options.program, "server", job_path, fmt::format("--shard={}", shard)},
                   job.cluster.servers[shard], MetricsPort(shard));
}

std::vector<std::string> Deployment::RelayWords(const std::string& job_path, size_t relay) const {
  return Listening({options.program, "relay", job_path, fmt::format("--name={}", relay)},
                   relays[relay], options.metrics_port + kRelayPortOffset);
}

std::vector<std::string> Deployment::WorkerWords(const std::string& job_path,
                                                 const std::vector<std::string>& more) const {
  std::vector<std::string> words = {options.program, "worker", job_path};
  if (const std::vector<Address>& servers = job.cluster.servers; !servers.empty()) {
    words.push_back("--metrics-host=" + Bound(servers[0]).host);
    words.push_back(fmt::format("--metrics-port={}", options.metrics_port + kWorkerPortOffset));
  }
  if (options.gpu && !job.scripted) words.emplace_back("--device=cuda");
  words.insert(words.end(), more.begin(), more.end());
  if (job.scripted) words.emplace_back("--");
  words.insert(words.end(), script.begin(), script.end());
  return words;
}

DeployedFiles Deployment::TlsFiles(Role role) const {
  if (credentials.empty()) return {};
  const Credentials& own = credentials.at(role);
  const std::string stem(NameOf(role));
  DeployedFiles files = metrics_credentials;
  files.insert({{"ca.pem", {own.authority}},
                {stem + ".pem", {own.chain}},
                {stem + ".key", {own.key, kSecretFile}}});
  return files;
}

DeployedFiles MonitoringFiles(const Deployment& deployment, Target target) {
  const SecuritySpec& security = deployment.job.security;
  const std::string tls =
      security.metrics_tls ? fmt::format("{{ca_file: ca.pem, server_name: {}}}", kMetricsServerName)
                           : "{}";
  std::string discovery(DeployTemplate("monitoring/from-files.yml"));
  if (target != Target::kSlurm) {
    const auto address = [&](int shard) {
      return Address{deployment.job.cluster.servers[shard].host, deployment.MetricsPort(shard)}
          .ToString();
    };
    std::string shards;
    for (int shard = 0; shard < deployment.job.cluster.shards; ++shard)
      shards +=
          FillTemplate(DeployTemplate("monitoring/shard.yml"),
                       {{"ADDRESS", YamlText(address(shard))}, {"SHARD", std::to_string(shard)}});
    for (const Address& relay : deployment.relays) {
      const Address metrics{relay.host, deployment.options.metrics_port + kRelayPortOffset};
      shards += FillTemplate(DeployTemplate("monitoring/relay.yml"),
                             {{"ADDRESS", YamlText(metrics.ToString())}});
    }
    discovery = FillTemplate(
        DeployTemplate("monitoring/from-shard.yml"),
        {{"SHARDS", shards},
         {"TLS", tls},
         {"URL", YamlText(fmt::format("{}://{}/targets", security.metrics_scheme(), address(0)))}});
  }
  DeployedFiles files = {
      {"monitoring/prometheus.yml",
       {FillTemplate(
            DeployTemplate("monitoring/prometheus.yml"),
            {{"NAME", deployment.name}, {"SCHEME", security.metrics_scheme()}, {"TLS", tls}}) +
        discovery}},
      {"monitoring/alerts.yml", {std::string(DeployTemplate("monitoring/alerts.yml"))}},
      {"monitoring/dashboard.json", {std::string(DeployTemplate("monitoring/dashboard.json"))}}};
  if (security.metrics_tls)
    files["monitoring/ca.pem"] = {deployment.credentials.at(Role::kServer).authority};
  return files;
}

}  // namespace weir
