// Usage: feature_daemon (server SHARD | worker) JOB [KEY=VALUE...]
//
// A daemon whose job requires a made-up protocol feature. test_mixed_jobs.py uses it to see how a
// release answers a job that it cannot run.
#include "common/base/exit_status.h"
#include "common/job/load.h"
#include "server/service/server.h"
#include "worker/service/worker.h"

namespace weir {
namespace {

Status RunWithFeature(std::span<const std::string> words) {
  const bool server = words.size() >= 2 && words[0] == "server";
  const size_t job_word = server ? 2 : 1;
  if (words.size() <= job_word) return Invalid("expected a role and a job");
  const std::span<const std::string> overrides = words.subspan(job_word + 1);
  WEIR_ASSIGN(Job job, LoadDaemonJob(words[job_word], "", {overrides.begin(), overrides.end()}));
  job.features.supported.insert("made-up");
  job.features.Use("made-up", "training.made_up", {.flag = true});

  const Address metrics{"127.0.0.1", 0};
  if (server) return RunServer(job, {.shard = std::stoi(words[1]), .metrics = metrics});
  WEIR_ASSIGN(const DeviceChoice device, DeviceChoice::Parse("cpu"));
  return RunWorker(job, device, {"featured", metrics});
}

}  // namespace
}  // namespace weir

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape)
  const weir::Status outcome =
      weir::RunWithFeature(std::vector<std::string>(words + 1, words + count));
  if (!outcome.ok()) std::fprintf(stderr, "%s\n", weir::Reason(outcome).c_str());
  return weir::ExitStatusOf(outcome);
}
