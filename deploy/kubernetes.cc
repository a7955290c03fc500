#include <absl/strings/escaping.h>

#include "deploy/deployment.h"
#include "deploy/quoting.h"

namespace weir {
namespace {

constexpr const char* kJobPath = "/etc/weir/job.yaml";

std::string FillManifest(const char* name, const TemplateValues& values) {
  return FillTemplate(DeployTemplate(fmt::format("kubernetes/{}.yaml", name)), values);
}

// Writes a list or map on one line, because filling a template does not adjust indentation.
std::string YamlFlow(const char* brackets, const std::vector<std::string>& items) {
  return brackets[0] + Join(items) + brackets[1];
}

std::string VolumeSources(const Deployment& deployment, Role role) {
  std::vector<std::string> sources = {fmt::format("{{configMap: {{name: {}}}}}", deployment.name)};
  std::vector<std::string> items;
  for (const auto& [path, file] : deployment.TlsFiles(role))
    items.push_back(fmt::format("{{key: {0}, path: tls/{0}}}", path));
  if (!items.empty())
    sources.push_back(fmt::format("{{secret: {{name: {}-{}, items: {}}}}}", deployment.name,
                                  NameOf(role), YamlFlow("[]", items)));
  return YamlFlow("[]", sources);
}

// A probe does not check the certificate.
std::string Probe(const Deployment& deployment, const char* path) {
  return fmt::format("{{path: {}, port: metrics{}}}", path,
                     deployment.job.security.metrics_tls ? ", scheme: HTTPS" : "");
}

std::string Liveness(const Deployment& deployment) {
  return FillManifest("liveness", {{"HEALTH", Probe(deployment, "/healthz")}});
}

// A script's own error has the same exit status as a lost shard, so a few retries are allowed.
int WorkerRetries(const Job& job) { return job.scripted ? 3 * job.cluster.workers : 1'000'000; }

std::string WorkersManifest(const Deployment& deployment, TemplateValues values) {
  const DeployOptions& options = deployment.options;
  std::vector<std::string> requests;
  if (options.cpus > 0) requests.push_back(fmt::format("cpu: {}", options.cpus));
  if (!options.memory.empty()) requests.push_back("memory: " + YamlText(options.memory));
  std::vector<std::string> more;
  if (options.cpus > 0 && !deployment.job.scripted && deployment.job.training.threads == 0)
    more.push_back(fmt::format("--set=training.threads={}", options.cpus));
  const bool claims = !options.data_claim.empty();
  values.merge(TemplateValues{
      {"WORKERS", std::to_string(deployment.job.cluster.workers)},
      {"RETRIES", std::to_string(WorkerRetries(deployment.job))},
      {"COMMAND", ContainerWords(deployment.WorkerWords(kJobPath, more))},
      {"WORKDIR", YamlText(options.workdir)},
      {"SOURCES", VolumeSources(deployment, Role::kWorker)},
      {"REQUESTS", YamlFlow("{}", requests)},
      {"LIMITS", options.gpu ? "{nvidia.com/gpu: 1}" : "{}"},
      // A script serves /healthz only while its DistributedOptimizer is open, so it gets no
      // liveness probe.
      {"LIVENESS", deployment.job.scripted ? "" : Liveness(deployment)},
      {"DATA_MOUNT",
       claims ? FillManifest("data-mount", {{"WORKDIR", YamlText(options.workdir)}}) : ""},
      {"DATA_VOLUME",
       claims ? FillManifest("data-volume", {{"CLAIM", YamlText(options.data_claim)}}) : ""}});
  return FillManifest("workers", values);
}

}  // namespace

DeployedFiles KubernetesFiles(const Deployment& deployment) {
  const DeployOptions& options = deployment.options;
  const TemplateValues common = {
      {"NAME", deployment.name},
      {"NAMESPACE", YamlText(options.kubernetes_namespace)},
      {"IMAGE", YamlText(options.image)},
      {"READY", Probe(deployment, "/readyz")},
      {"TOLERATIONS", FillManifest("tolerations", {})},
      {"GRACE", deployment.GraceSeconds()},
      {"PORT", std::to_string(kShardPort)},
      {"SHARD_METRICS", std::to_string(kShardMetricsPort)},
      {"WORKER_METRICS", std::to_string(kShardMetricsPort + kWorkerPortOffset)}};
  const auto with = [&](TemplateValues more) {
    more.insert(common.begin(), common.end());
    return more;
  };
  DeployedFiles files;
  files["manifests/config.yaml"] = {
      FillManifest("config", with({{"JOB", YamlText(deployment.job_text)}}))};
  const bool claims = options.volume_size != "0";
  if (claims) {
    files["manifests/volume.yaml"] = {
        FillManifest("volume", with({{"SIZE", YamlText(options.volume_size)}}))};
    files["results.yaml"] = {FillManifest("results", common)};
  }
  for (const auto& [role, credentials] : deployment.credentials) {
    std::vector<std::string> data;
    for (const auto& [path, file] : deployment.TlsFiles(role))
      data.push_back(fmt::format("{}: {}", path, absl::Base64Escape(file.text)));
    const std::string stem(NameOf(role));
    files[fmt::format("manifests/credentials-{}.yaml", stem)] = {
        FillManifest("secret", with({{"ROLE", stem}, {"DATA", YamlFlow("{}", data)}})),
        kSecretFile};
  }
  for (int shard = 0; shard < deployment.job.cluster.shards; ++shard) {
    // Only shard 0 writes files.
    const std::string volume =
        shard == 0 && claims
            ? fmt::format("persistentVolumeClaim: {{claimName: {}}}", deployment.name)
            : "emptyDir: {}";
    files["manifests/shards.yaml"].text += FillManifest(
        "shard", with({{"SHARD", std::to_string(shard)},
                       {"COMMAND", ContainerWords(deployment.ShardWords(kJobPath, shard))},
                       {"SOURCES", VolumeSources(deployment, Role::kServer)},
                       {"LIVENESS", Liveness(deployment)},
                       {"VOLUME", volume}}));
  }
  files["manifests/workers.yaml"] = {WorkersManifest(deployment, common)};
  return files;
}

}  // namespace weir
