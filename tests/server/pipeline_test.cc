#include "tests/support/simulated_jobs.h"

namespace weir {
namespace {

// A sync job whose model has ten blocks.
Simulation TenBlocks(const std::string& compression, uint64_t seed, int shards = 2) {
  return Simulate({compression, "cluster.workers=3", fmt::format("cluster.servers={}", shards),
                   "model.layers=[&a {dense: {units: 90}}, *a, *a, *a, dense: {units: 3}]",
                   "training.epochs=2"},
                  200, seed);
}

bool IsPieceOfUpdate(const Envelope& envelope) {
  const auto* piece = std::get_if<Piece>(&envelope.message);
  return piece != nullptr && piece->step == 0;
}

TEST_CASE("sync gives the same bits with pieces, without them, and with workers that lack them",
          "[pipeline]") {
  const std::string compression = GENERATE("compression.ratio=30", "compression.ratio=1000",
                                           "compression.threshold=0.01", "compression.ratio=1");
  CAPTURE(compression);
  Simulation whole = TenBlocks(compression, 1);
  whole.Run();
  for (uint64_t seed = 2; seed < 8; ++seed) {
    Simulation cut = TenBlocks(compression, seed);
    cut.UsePieces(seed + 1);
    cut.network.most_delay = 0.5;
    int pieces = 0;
    cut.on_send = [&](sim::Process& from, Envelope& envelope) {
      pieces += IsPieceOfUpdate(envelope) ? 1 : 0;
      auto* hello = std::get_if<Hello>(&envelope.message);
      if (hello != nullptr && seed % 2 == 1 && &from == &cut.workers[1])
        hello->features.supported.erase(kPipeline);
      return 1;
    };
    cut.Run();
    CheckEnded(cut);
    CHECK(pieces > 0);
    CHECK((cut.Weights() == whole.Weights()));
    CHECK((cut.Read(0, &TensorView::weights) == whole.Read(0, &TensorView::weights)));
  }
}

TEST_CASE("a worker that dies between two pieces leaves equal replicas and no sample unused",
          "[pipeline]") {
  Simulation simulation = TenBlocks("compression.ratio=30", GENERATE(range(1, 9)), 1);
  simulation.UsePieces(5);
  sim::Worker& victim = simulation.workers[0];
  bool cut_short = false;
  int pieces_after = 0;
  simulation.on_send = [&](sim::Process& from, Envelope& envelope) {
    const auto* piece = std::get_if<Piece>(&envelope.message);
    if (&from == &victim && piece != nullptr && piece->step == 3 && piece->first > 0 &&
        !std::exchange(cut_short, true))
      simulation.At(simulation.network.now() + 1, [&] { simulation.Kill(victim); });
    pieces_after += cut_short && victim.alive && IsPieceOfUpdate(envelope) ? 1 : 0;
    return &from == &victim && cut_short ? 0 : 1;
  };
  simulation.Run();
  CheckEnded(simulation);
  CHECK(pieces_after > 0);  // its first piece was published before the shard knew of its death
  CHECK(std::ranges::min(Uses(simulation)) == 1);
}

TEST_CASE("a shard that dies between two pieces recovers the last whole update", "[pipeline]") {
  Simulation simulation = TenBlocks("compression.ratio=30", GENERATE(range(1, 9)));
  simulation.UsePieces(5);
  sim::Server& victim = simulation.server(1);
  bool cut_short = false;
  int pieces = 0;
  simulation.on_send = [&](sim::Process& from, Envelope& envelope) {
    if (&from != &victim) return 1;
    pieces = IsPieceOfUpdate(envelope) && victim.node->shard().publisher()->version().number == 3
                 ? pieces + 1
                 : pieces;
    if (pieces == 3 && !std::exchange(cut_short, true)) {
      simulation.At(simulation.network.now() + 1, [&] {
        simulation.Kill(victim);
        simulation.StartServer(1);
      });
    }
    return cut_short ? 0 : 1;
  };
  simulation.Run();
  CheckEnded(simulation);
  CHECK(simulation.Said("shard 1 has recovered its weights at update 3"));
  for (const sim::Worker& worker : simulation.workers)
    CHECK(worker.client->checksum_mismatches() == 0);
}

TEST_CASE("a worker whose piece is malformed or out of turn is cut off, and the job finishes",
          "[pipeline]") {
  const int fault = GENERATE(0, 1, 2);
  Simulation simulation = TenBlocks("compression.ratio=30", 1);
  simulation.UsePieces(5);
  simulation.on_send = [&](sim::Process& from, Envelope& envelope) {
    auto* piece = std::get_if<Piece>(&envelope.message);
    if (piece == nullptr || &from != &simulation.workers.front() || piece->step != 2) return 1;
    if (fault == 0) piece->payload = MakePayload(piece->payload->substr(0, 3));
    if (fault == 1) piece->first += 1;
    if (fault == 2) piece->step += 1;
    return 1;
  };
  simulation.Run();
  CHECK(Says(simulation.workers[0].outcome, "it broke the protocol"));
  simulation.workers[0].outcome.reset();
  CheckEnded(simulation);
}

}  // namespace
}  // namespace weir
