#include "worker/client/background_coder.h"

#include "common/params/device/cpu_device.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

// Answers each push with an update that has the same payload, and returns all else as it is.
class Echo final : public Transport {
 public:
  void Send(Envelope envelope) override {
    if (const auto* push = std::get_if<Push>(&envelope.message))
      envelope.message = Update{.acked = push->step, .payload = push->payload};
    const absl::MutexLock lock(&mutex_);
    answers_.push_back(std::move(envelope));
    ++sent_;
  }
  std::optional<Envelope> Receive(double seconds) override {
    const auto any = [this] { return !answers_.empty(); };
    const absl::MutexLock lock(&mutex_);
    if (!mutex_.AwaitWithTimeout(absl::Condition(&any), absl::Seconds(seconds)))
      return std::nullopt;
    Envelope answer = std::move(answers_.front());
    answers_.pop_front();
    return answer;
  }
  Traffic traffic() override {
    const absl::MutexLock lock(&mutex_);
    return {.sent = sent_};
  }

 private:
  absl::Mutex mutex_;
  std::deque<Envelope> answers_;
  int64_t sent_ = 0;
};

struct CoderRig {
  Job job = SmallJob({"model.layers=[dense: {units: 900}, dense: {units: 3}]"});
  CpuDevice device{1};
  std::unique_ptr<BlockStore> store =
      Must(BlockStore::Create(job, SmallData(job, 10).manifest, BlockStore::kAllShards, device));
  Echo echo;
  BackgroundCoder coder{echo, *store, job.cluster.shards};

  // A push that changes one weight of the first block of `shard`.
  DecodedDeltas DeltasOf(int step, int shard) const {
    auto deltas = std::make_shared<DeltaSet>(store->blocks().size());
    (*deltas)[store->ids_of(shard)[0]] = {.entries = {static_cast<uint32_t>(step)}, .magnitude = 1};
    return deltas;
  }
};

TEST_CASE("the background coder codes pushes and updates, and keeps all messages in order",
          "[background_coder]") {
  constexpr int kSteps = 200;
  CoderRig rig;
  for (int step = 0; step < kSteps; ++step) {
    rig.coder.Send({0, Push{.step = step, .deltas = rig.DeltasOf(step, 0)}});
    rig.coder.Send({0, Applied{step}});
  }
  const BlockRange blocks = rig.store->blocks_of(0);
  for (int step = 0; step < kSteps; ++step) {
    const Update update = std::get<Update>(rig.coder.Receive(60).value().message);
    REQUIRE(update.acked == step);
    CHECK(*update.payload == Encode(*rig.DeltasOf(step, 0), blocks));
    CHECK((step > 0 || update.deltas != nullptr));
    CHECK((!update.deltas || Encode(*update.deltas, blocks) == *update.payload));
    CHECK(std::get<Applied>(rig.coder.Receive(60).value().message).bytes == step);
  }
}

TEST_CASE("the background coder passes on a malformed update for the client to refuse",
          "[background_coder]") {
  CoderRig rig;
  rig.coder.Send({0, Push{.payload = MakePayload("\xff")}});
  const Update update = std::get<Update>(rig.coder.Receive(60).value().message);
  CHECK(update.deltas == nullptr);
  CHECK(*update.payload == "\xff");
}

TEST_CASE("the background coder sends all that it was given before it stops",
          "[background_coder]") {
  CoderRig rig;
  for (int step = 0; step < 500; ++step)
    rig.coder.Send({0, Push{.step = step, .deltas = rig.DeltasOf(step, 0)}});
  rig.coder.Stop();
  CHECK(rig.coder.traffic().sent == 500);
}

}  // namespace
}  // namespace weir
