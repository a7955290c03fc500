// Fuzzes a shard with messages from the wire. The input is a series of frames, each after one byte
// with its length. They come from a worker that has joined a small job and is training.
#include "common/rpc/wire.h"
#include "proto/weir.pb.h"
#include "tests/fuzz/target.h"
#include "tests/sim/simulation.h"
#include "tests/support/fixtures.h"

void Fuzz(std::string_view input) {
  using namespace weir;  // NOLINT(google-build-using-namespace)
  static const Job job = SmallJob({"cluster={servers: 1, workers: 2}"});
  static const Manifest manifest = SmallData(job, 100).manifest;
  sim::Simulation simulation(job, manifest, 1);
  simulation.Run([&] { return !simulation.workers[0].pushed.empty(); });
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
