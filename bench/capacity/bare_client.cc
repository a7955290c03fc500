// A worker that pushes a fixed random gradient. It needs no data and runs no layers, so it can test
// models that are too large to train on the machine.
//
//   bare_client JOB INPUTS [key.path=VALUE...]
#include "bench/support/bench_program.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/params/device/cpu_device.h"
#include "common/params/model_file.h"
#include "common/rpc/grpc_transport.h"
#include "common/rpc/tls/credentials.h"
#include "worker/client/shard_exchange.h"

namespace weir {
namespace {

Status Push(Exchange& exchange, const Manifest& manifest) {
  for (size_t tensor = 0; tensor < manifest.tensors.size(); ++tensor) {
    const std::span gradient(exchange.tensor(tensor).gradient, manifest.tensors[tensor].size());
    for (size_t i = 0; i < gradient.size(); ++i) gradient[i] = RandomUnit(tensor, i) - 0.5F;
  }
  while (true) {
    WEIR_ASSIGN(const std::optional<Lease> lease, exchange.BeginStep());
    if (!lease) return OkStatus();
    const double loss = 1;
    WEIR_TRY(exchange.FinishStep(&loss));
  }
}

Status Run(const std::vector<std::string>& words) {
  if (words.size() < 2) return Invalid("usage: bare_client JOB INPUTS [KEY=VALUE...]");
  CatchLeaveSignals();
  WEIR_ASSIGN(const Job job, LoadJob(words[0], {words.begin() + 2, words.end()}));
  WEIR_TRY(CheckSecurity(job));
  Manifest manifest = DescribeModel(job.model, {std::strtoll(words[1].c_str(), nullptr, 10)});
  manifest.samples = 1'000'000;
  WEIR_TRY(Validate(manifest));
  CpuDevice device(job.training.threads);
  WEIR_ASSIGN(const std::unique_ptr<Client> client,
              Client::Create(job, manifest, UniqueId(), {"bare", HostName()}, device));
  GrpcTransport transport(job);
  transport.AllowPayloads(manifest);
  ShardExchange exchange(job, *client, transport,
                         [](const Client&, const TrainingMeasures&) { return !LeaveRequested(); });
  Status outcome = exchange.Close(Push(exchange, manifest));
  transport.Close(2);
  std::cout << "checksum mismatches: " << client->checksum_mismatches() << '\n';
  return outcome;
}

}  // namespace
}  // namespace weir

int main(int count, char** words) { return weir::RunBenchProgram(count, words, weir::Run); }
