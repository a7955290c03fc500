#include "deploy/write_deployment.h"

#include <absl/strings/ascii.h>

#include <filesystem>
#include <sstream>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/job/load.h"
#include "common/rpc/tls/authority.h"
#include "deploy/job_copy.h"
#include "deploy/quoting.h"

namespace weir {
namespace {

namespace fs = std::filesystem;

// This file lists the files that were written, so that a later call can remove those that it does
// not write again without touching the user's own files.
constexpr const char* kListFile = "/.weir-deploy";

std::string Absolute(const fs::path& path) {
  const fs::path whole = fs::absolute(path / "").lexically_normal().parent_path();
  return whole;
}

// Fills in the defaults of --program, --workdir and --image, and checks the paths.
Status ChoosePaths(const DeployRequest& request, Target target, Deployment& deployment) {
  DeployOptions& options = deployment.options;
  const bool slurm = target == Target::kSlurm;
  const bool kubernetes = target == Target::kKubernetes;
  if (options.program.empty())
    options.program = slurm ? ProgramPath() : kubernetes ? "weir" : "/usr/bin/weir";
  if (slurm && options.program.find('/') != std::string::npos)
    options.program = Absolute(options.program);
  if (options.workdir.empty())
    options.workdir = slurm        ? Absolute(fs::absolute(request.job).parent_path())
                      : kubernetes ? "/data"
                                   : "/srv/" + deployment.name;
  if (options.image.empty()) options.image = "weir";
  const auto unsuitable = [](const std::string& path, const char* more) {
    return !path.starts_with('/') || std::ranges::any_of(path, absl::ascii_iscntrl) ||
           path.find_first_of(more) != std::string::npos;
  };
  if (unsuitable(options.workdir, kubernetes ? ":" : "") || options.workdir.ends_with(' ') ||
      options.workdir.ends_with('\\'))
    return Invalid("--workdir: expected a plain absolute path, found '{}'", options.workdir);
  if (const std::string folder = options.workdir + "/";
      !slurm && !kubernetes && (folder.starts_with("/tmp/") || folder.starts_with("/var/tmp/")))
    return Invalid(
        "--workdir: a service has a /tmp and a /var/tmp of its own, so it would not see {}",
        options.workdir);
  if (!slurm && !kubernetes && unsuitable(options.program, "\"'\\$"))
    return Invalid("--program: systemd needs an absolute path without quotes, found '{}'",
                   options.program);
  return OkStatus();
}

StatusOr<std::string> ServersKey(const Job& job, Target target, const Deployment& deployment) {
  if (target == Target::kSlurm) return fmt::format("cluster.servers={}", job.cluster.shards);
  Json servers;
  if (target != Target::kKubernetes) {
    for (const Address& server : job.cluster.servers) {
      const int offset = server.port - deployment.options.metrics_port;
      if (server.host == "0.0.0.0" || server.host == "::")
        return Invalid(
            "cluster.servers: other machines cannot call {}; give the shard's own address",
            server.ToString());
      if ((offset >= 0 &&
           offset < std::ranges::count(job.cluster.servers, server.host, &Address::host)) ||
          offset == kWorkerPortOffset)
        return Invalid("cluster.servers: {} would also serve metrics; change it, or --metrics-port",
                       server.ToString());
      servers.push_back(server.ToString());
    }
  } else {
    for (int shard = 0; shard < job.cluster.shards; ++shard)
      servers.push_back(fmt::format("{}-shard-{}.{}.svc:{}", deployment.name, shard,
                                    deployment.options.kubernetes_namespace, kShardPort));
  }
  if (servers.empty())
    return Invalid(
        "cluster.servers: list the shards' addresses, as in --set "
        "'cluster.servers=[\"10.0.0.1:7070\"]'");
  return "cluster.servers=" + servers.dump();
}

Status ReadRelays(const Job& job, Deployment& deployment) {
  if (job.cluster.relay)
    return Invalid("cluster.relay: remove it, and give each region's relay with --relay");
  for (const std::string& text : deployment.options.relays) {
    const StatusOr<Address> relay = Address::Parse(text);
    WEIR_TRY(Within("--relay", relay.status()));
    const int offset = relay->port - deployment.options.metrics_port;
    if (relay->host == "0.0.0.0" || relay->host == "::")
      return Invalid("--relay: workers cannot call {}; give the relay's own address", text);
    if (offset == kRelayPortOffset || offset == kWorkerPortOffset)
      return Invalid("--relay: {} would also serve metrics; change it, or --metrics-port", text);
    if (std::ranges::count(job.cluster.servers, *relay) > 0)
      return Invalid("--relay: {} is a shard's address", text);
    if (std::ranges::count(deployment.relays, relay->host, &Address::host) > 0)
      return Invalid("--relay: {} has a relay already, and a region needs only one", relay->host);
    deployment.relays.push_back(*relay);
  }
  return OkStatus();
}

// Rewrites the job for the machines. Its input paths start at the workers' working directory, and
// its credentials are in tls/ beside the job file.
Status AdaptJob(const DeployRequest& request, const Job& job, Target target,
                Deployment& deployment) {
  WEIR_ASSIGN(const std::string written, ReadFile(request.job, kMaxJobBytes));
  WEIR_ASSIGN(const std::string flat, RewriteJob(request.job, request.overrides, job, {}));
  // Relative paths from --set start at the current directory. On the machines that is --workdir, so
  // they are resolved like the file's own. Slurm without --workdir uses the paths as they are here.
  const bool here = target == Target::kSlurm && request.options.workdir.empty();
  WEIR_ASSIGN(const Job moved,
              here ? ParseJob(written, fs::absolute(request.job), request.overrides)
                   : ParseJob(flat, fs::path(deployment.options.workdir) / "job.yaml", {}));
  std::vector<std::string> keys = InputPathKeys(moved, deployment.folder);
  WEIR_ASSIGN(keys.emplace_back(), ServersKey(job, target, deployment));
  keys.push_back(TextKey("output", target == Target::kSlurm
                                       ? Absolute(job.output)
                                       : fmt::format("/var/lib/{}/output", deployment.name)));
  if (target == Target::kKubernetes &&
      job.cluster.start_timeout_seconds == ClusterSpec().start_timeout_seconds)
    keys.push_back(fmt::format("cluster.start_timeout={}s", kKubernetesStartSeconds));
  if (job.security.mode != SecurityMode::kNone) keys.emplace_back("security.dir=tls");
  WEIR_ASSIGN(deployment.job_text, RewriteJob(request.job, request.overrides, job, keys));
  WEIR_ASSIGN(deployment.job, ParseJob(deployment.job_text, deployment.folder + "/job.yaml", {}));
  return OkStatus();
}

// Uses the job's credentials if it has any. Otherwise it uses those in the deployment's folder, and
// issues them if they do not exist yet.
Status FindCredentials(const Job& job, Deployment& deployment) {
  if (!deployment.job.security.tls()) return OkStatus();
  const SecuritySpec& source = job.security.tls() ? job.security : deployment.job.security;
  if (!job.security.tls() && !fs::exists(source.dir + "/server.pem"))
    WEIR_TRY(
        IssueCredentials(source.dir, source.server_name, kUsualCertificateDays, /*renew=*/false)
            .status());
  for (const Role role : {Role::kServer, Role::kWorker}) {
    WEIR_TRY(CheckCredentials(source, role));
    WEIR_ASSIGN(deployment.credentials[role], ReadCredentials(source, role));
  }
  for (const auto& [name, mode] :
       {std::pair("metrics.pem", kPlainFile), {"metrics.key", kSecretFile}}) {
    if (!job.security.metrics_tls) break;
    StatusOr<std::string> text = ReadFile(source.dir + "/" + name, kMaxJobBytes);
    if (!text.ok())
      return Invalid("security.metrics_tls: {}; `weir certs --renew` makes it",
                     Reason(text.status()));
    deployment.metrics_credentials[name] = {*std::move(text), mode};
  }
  const std::string& own = deployment.job.security.dir;
  if (fs::exists(own + "/ca.key") && ReadFile(own + "/ca.pem", kMaxJobBytes).value_or("") !=
                                         deployment.credentials[Role::kServer].authority)
    return Invalid(
        "--output: {} has an authority of its own, and security.dir has another; give a new folder",
        own);
  return OkStatus();
}

DeployedFiles MakeFiles(const Deployment& deployment, Target target) {
  constexpr std::array kMakers = {SystemdFiles, CloudInitFiles, KubernetesFiles, SlurmFiles};
  DeployedFiles files = kMakers.at(static_cast<size_t>(target))(deployment);
  files.merge(MonitoringFiles(deployment, target));
  files["job.yaml"] = {deployment.job_text};
  files[".gitignore"] = {"*\n"};  // several of the files contain private keys
  for (const Role role : {Role::kServer, Role::kWorker}) {
    for (const auto& [path, file] : deployment.TlsFiles(role)) files["tls/" + path] = file;
  }
  return files;
}

Status WriteFiles(const std::string& folder, const DeployedFiles& files) {
  std::string list;
  for (const auto& [path, file] : files) list += path + "\n";
  std::istringstream earlier(ReadFile(folder + kListFile, 1 << 20).value_or(""));
  std::error_code unused;
  for (std::string path; std::getline(earlier, path);) {
    const fs::path old = fs::path(folder) / path;
    if (files.contains(path) || path.starts_with("tls/") || path.starts_with('/') ||
        path.find("..") != std::string::npos)
      continue;
    for (fs::path each = old; each != folder && fs::remove(each, unused);)
      each = each.parent_path();
  }
  WEIR_TRY(WriteFile(folder + kListFile, list));
  for (const auto& [path, file] : files) {
    fs::create_directories((fs::path(folder) / path).parent_path(), unused);
    WEIR_TRY(WriteFile(fs::path(folder) / path, file.text, file.mode));
  }
  return OkStatus();
}

void WarnOfLikelyFailures(const Deployment& deployment, Target target) {
  const DeployOptions& options = deployment.options;
  if (target == Target::kKubernetes && options.data_claim.empty() &&
      deployment.job.data.train.inputs.starts_with(options.workdir + "/"))
    LogWarning("without --data-claim, the image has to have the data in {}", options.workdir);
  if (target == Target::kKubernetes &&
      deployment.job.cluster.start_timeout_seconds < kKubernetesStartSeconds) {
    LogWarning(
        "Kubernetes may take {} to replace a shard, which is more than cluster.start_timeout",
        HumanSeconds(kKubernetesStartSeconds));
  }
  for (const std::string& word : deployment.script) {
    if (std::error_code unused; target == Target::kSlurm && fs::exists(word, unused) &&
                                !fs::exists(fs::path(options.workdir) / word, unused))
      LogWarning("the script runs in {}, which has no {}; see --workdir", options.workdir, word);
  }
}

}  // namespace

StatusOr<WrittenDeployment> WriteDeployment(const DeployRequest& request, Target target) {
  WEIR_ASSIGN(const Job job, LoadJob(request.job, request.overrides));
  if (job.cluster.serverless())
    return Invalid(
        "cluster.exchange: {} has no daemons to deploy; run `mpirun -n N weir worker JOB`",
        NameOf(job.cluster.exchange));
  if (job.scripted && request.script.empty())
    return Invalid(
        "{} has no model, so end the command line with its script, as in `-- python3 train.py`",
        request.job);
  if (!job.scripted && !request.script.empty())
    return Invalid("{}: {}", request.job, kScriptBringsItsOwn);
  if (request.options.volume_size == "0" && !job.checkpoint.mirrors_to_s3())
    return Invalid("--volume-size 0: without a volume, the job needs an s3:// checkpoint.mirror");
  if (request.output.empty()) return Invalid("--output: expected a folder");
  Deployment deployment{.options = request.options,
                        .name = "weir-" + Slug(job.name),
                        .folder = Absolute(request.output),
                        .script = request.script};
  const std::string& folder = deployment.folder;
  if (std::error_code unused; fs::exists(folder, unused) &&
                              !fs::exists(folder + kListFile, unused) &&
                              !(fs::is_directory(folder, unused) && fs::is_empty(folder, unused)))
    return Invalid(
        "--output: {} has other files; give a new folder, or one that `weir deploy` has written",
        request.output);
  if (std::error_code unused; fs::equivalent(request.job, folder + "/job.yaml", unused))
    return Invalid("{} was written by `weir deploy`; give the job from which it was made",
                   request.job);
  WEIR_TRY(ChoosePaths(request, target, deployment));
  WEIR_TRY(ReadRelays(job, deployment));
  WEIR_TRY(AdaptJob(request, job, target, deployment));
  WEIR_TRY(FindCredentials(job, deployment));
  const DeployedFiles files = MakeFiles(deployment, target);
  std::error_code unused;
  fs::create_directories(folder, unused);
  WEIR_TRY(WriteFiles(folder, files));
  WarnOfLikelyFailures(deployment, target);
  return WrittenDeployment{std::move(deployment), files};
}

}  // namespace weir
