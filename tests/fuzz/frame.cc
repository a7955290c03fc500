// Fuzzes a shard with messages from the wire. The input's first byte chooses a built-in job or one
// of scripts, and whether pushes travel in pieces. The rest is a series of frames, each after one
// byte with its length. They come from a worker that has joined the job and is training.
#include "common/job/load.h"
#include "common/rpc/wire.h"
#include "proto/weir.pb.h"
#include "tests/fuzz/target.h"
#include "tests/sim/simulation.h"
#include "tests/support/fixtures.h"

namespace {

weir::sim::Simulation Simulate(bool scripts) {
  const std::string cluster = "cluster={servers: 1, workers: 2}";
  if (scripts) {
    static const weir::Job job = *weir::ParseJob("name: scripts", "job.yaml", {cluster});
    return {job,
            {.tensors = {{"a", {50}}, {"b", {40}}}, .metadata = {{"format", "pt"}}},
            1,
            std::nullopt,
            {.samples = 100, .batch_size = 4, .epochs = 2}};
  }
  static const weir::Job job = weir::SmallJob({cluster});
  static const weir::Manifest manifest = weir::SmallData(job, 100).manifest;
  return {job, manifest, 1};
}

}  // namespace

void Fuzz(std::string_view input) {
  using namespace weir;  // NOLINT(google-build-using-namespace)
  if (input.empty()) return;
  sim::Simulation simulation = Simulate((input[0] & 1) != 0);
  if ((input[0] & 2) != 0) simulation.UsePieces(3);
  input.remove_prefix(1);
  simulation.Run([&] { return simulation.workers[0].leases.size() > 1; });
  while (input.size() > 1) {
    const std::string_view bytes = input.substr(1, static_cast<uint8_t>(input[0]));
    input.remove_prefix(1 + bytes.size());
    v1::Frame frame;
    if (!frame.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) continue;
    StatusOr<Message> message = ReadBody(frame);
    if (!message.ok() || std::holds_alternative<Hello>(*message)) continue;
    if (Payload* payload = PayloadOf(*message)) *payload = MakePayload(frame.payload());
    simulation.network.Send(simulation.workers[0], {kCoordinator, *std::move(message)});
  }
  simulation.Run([&] { return simulation.network.now() > 4; });
}
