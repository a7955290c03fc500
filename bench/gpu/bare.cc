// The GPU archive runs this program in place of `weir`, because it needs no gRPC.
//
//   weir_bare selftest DEVICE JSON_FILE
//   weir_bare job DEVICE JOB [key.path=VALUE...]
//
// `job` trains on generated data, with all shards and workers in this process.
#include <iostream>

#include "common/base/files.h"
#include "common/job/load.h"
#include "selftest/generated_data.h"
#include "selftest/local_cluster.h"
#include "selftest/selftest.h"
#include "worker/train/open_device.h"

namespace weir {
namespace {

constexpr int64_t kInputs = 784;
constexpr int64_t kRows = 16384;

Status RunSelfTest(const DeviceChoice& choice, const std::string& json_path) {
  WEIR_ASSIGN(const Json report, SelfTest([&] { return OpenDevice(choice, /*threads=*/0); }));
  std::cout << SelfTestText(report);
  WEIR_TRY(WriteFile(json_path, Dump(report)));
  return Verdict(report);
}

Status RunJob(const DeviceChoice& choice, const Job& job) {
  const LocalResult result =
      TrainInProcess(job, GenerateData(job, kInputs, kRows),
                     [&](size_t /*worker*/) { return OpenDevice(choice, job.training.threads); });
  WEIR_TRY(result.outcome);
  const JobStatus& summary = result.summary;
  std::cout << fmt::format(
      "{} steps, {:.0f} samples/s, training loss {:.4g}, test accuracy {:.1f}%\n", summary.steps,
      summary.samples_per_second, summary.train_loss.value_or(NAN),
      100 * summary.test_accuracy.value_or(NAN));
  if (result.checksum_mismatches > 0 ||
      std::ranges::count(result.replicas, result.weights) != job.cluster.workers)
    return Failed("the replicas differ");
  return summary.test_accuracy > 0.9 ? OkStatus() : Failed("the model did not learn");
}

Status Run(const std::vector<std::string>& words) {
  if (words.size() < 3 || (words[0] != "selftest" && words[0] != "job"))
    return Invalid("usage: weir_bare selftest DEVICE JSON_FILE | job DEVICE JOB [KEY=VALUE...]");
  WEIR_ASSIGN(const DeviceChoice choice, DeviceChoice::Parse(words[1]));
  if (words[0] == "selftest") return RunSelfTest(choice, words[2]);
  WEIR_ASSIGN(const Job job, LoadJob(words[2], {words.begin() + 3, words.end()}));
  return RunJob(choice, job);
}

}  // namespace
}  // namespace weir

int main(int count, char** words) {
  const weir::Status outcome = weir::Run({words + 1, words + count});
  if (!outcome.ok()) std::cerr << "weir: " << outcome.message() << '\n';
  return outcome.ok() ? 0 : 1;
}
