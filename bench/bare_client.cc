// A worker without a trainer or data. It pushes a fixed gradient, after waiting for SECONDS:
//
//   bare_client JOB INPUTS SECONDS [key.path=VALUE...]
#include <thread>

#include "bench/bench_program.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/device/cpu_device.h"
#include "common/model/model_file.h"
#include "common/rpc/hub.h"
#include "common/rpc/security.h"
#include "worker/client/shard_exchange.h"

namespace weir {
namespace {

Status Push(Exchange& exchange, const Manifest& manifest, double seconds) {
  for (size_t tensor = 0; tensor < manifest.tensors.size(); ++tensor) {
    const std::span gradient(exchange.tensor(tensor).gradient, manifest.tensors[tensor].size());
    for (size_t i = 0; i < gradient.size(); ++i) gradient[i] = RandomUnit(tensor, i) - 0.5F;
  }
  while (true) {
    WEIR_ASSIGN(const std::optional<Lease> lease, exchange.BeginStep());
    if (!lease) return OkStatus();
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    exchange.Spend(Activity::kCompute, seconds);
    const double loss = 1;
    WEIR_TRY(exchange.FinishStep(&loss));
  }
}

Status Run(const std::vector<std::string>& words) {
  if (words.size() < 3) return Invalid("usage: bare_client JOB INPUTS SECONDS [KEY=VALUE...]");
  CatchLeaveSignals();
  WEIR_ASSIGN(const Job job, LoadJob(words[0], {words.begin() + 3, words.end()}));
  WEIR_TRY(CheckSecurity(job));
  Manifest manifest = DescribeModel(job.model, {std::strtoll(words[1].c_str(), nullptr, 10)});
  manifest.samples = 1'000'000;
  WEIR_TRY(Validate(manifest));
  CpuDevice device(job.training.threads);
  WEIR_ASSIGN(const std::unique_ptr<Client> client,
              Client::Create(job, manifest, UniqueId(), {"bare", HostName()}, device));
  Hub hub(job);
  hub.AllowPayloads(manifest);
  ShardExchange exchange(job, *client, hub,
                         [](const Client&, const TrainingMeasures&) { return !LeaveRequested(); });
  Status outcome = exchange.Close(Push(exchange, manifest, std::strtod(words[2].c_str(), nullptr)));
  hub.Close(2);
  std::cout << "checksum mismatches: " << client->checksum_mismatches() << '\n';
  return outcome;
}

}  // namespace
}  // namespace weir

int main(int count, char** words) { return weir::RunBenchProgram(count, words, weir::Run); }
