
#include <iostream>

#include "common/base/random.h"
#include "common/base/time.h"
#include "common/params/block_store.h"
#include "peer/gradient_sum.h"
#include "selftest/probe.h"
#include "tests/peer/rig.h"
#include "tests/support/catch.h"

namespace weir {
namespace {

constexpr size_t kPiece = AllReduce::kPieceSize;

ProcessGroup& TheGroup() {
  static const std::unique_ptr<ProcessGroup> kGroup =
      Must(ProcessGroup::Join(OpenPeerCommunicator, {}, [](const Status& why) {
        std::cerr << why << '\n';
        std::_Exit(1);
      }));
  return *kGroup;
}

// Returns a rank's values, which are between -1 and 1.
std::vector<float> ValuesOf(int rank, size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i)
    values[i] = static_cast<float>(static_cast<int32_t>(RandomBits(rank, i))) * 0x1p-31F;
  return values;
}

std::vector<double> TrueSum(size_t count, const std::function<double(int)>& weight_of) {
  std::vector<double> sum(count);
  for (int rank = 0; rank < TheGroup().size(); ++rank) {
    const double weight = weight_of(rank);
    for (size_t i = 0; const float value : ValuesOf(rank, count)) sum[i++] += weight * value;
  }
  return sum;
}

// Checks the sum's accuracy, and that all ranks have the same bits. Each addition is rounded once,
// to 24 or 8 bits, and no partial sum is larger than the number of ranks.
void CheckSum(const std::vector<float>& got, const std::vector<double>& sum, bool bf16) {
  const double ranks = TheGroup().size();
  const double most = (ranks * (ranks + 1) / 2 + ranks) * (bf16 ? 0x1p-8 : 0x1p-24);
  size_t wrong = 0;
  for (size_t i = 0; i < sum.size(); ++i) wrong += std::abs(got[i] - sum[i]) <= most ? 0 : 1;
  CHECK(wrong == 0);
  const uint64_t bits = ChecksumOf({reinterpret_cast<const char*>(got.data()), 4 * got.size()});
  for (const MessageBatch& other : Must(TheGroup().AllGather({Fetch{.tag = bits}})))
    CHECK(std::get<Fetch>(other.at(0)).tag == bits);
}

struct Reducer {
  Reducer(const Variant& variant, bool bf16) {
    Prepare(variant, TheGroup());
    reduce = Must(AllReduce::Create(variant.algorithm, bf16, TheGroup(), *device, *comm));
  }

  std::unique_ptr<Device> device = OpenPeerDevice();
  std::unique_ptr<CommStream> comm = device->OpenCommStream();
  std::unique_ptr<AllReduce> reduce;
};

TEST_CASE("every algorithm gives all ranks the same accurate sum, from one element to 64 MB") {
  for (const size_t count :
       std::array<size_t, 10>{1, 2, 3, 6, 7, 8, 1000, 65537, kPiece + 1, 16 * kPiece}) {
    const std::vector<float> own = ValuesOf(TheGroup().rank(), count);
    const std::vector<double> sum = TrueSum(count, [](int /*rank*/) { return 1; });
    for (const Variant& variant : VariantsToTest()) {
      for (const bool bf16 : {false, true}) {
        // The largest size only repeats whole pieces, so it is not run with every setting.
        if (count > 2 * kPiece && (bf16 || variant.algorithm == Algorithm::kAuto)) continue;
        const Reducer reducer(variant, bf16);
        CAPTURE(count, reducer.reduce->name(), bf16);
        const OnDevice<float> values(*reducer.device, own);
        Must(reducer.reduce->Sum(values.get(), count));
        CheckSum(values.Read(), sum, bf16);
      }
    }
  }
}

TEST_CASE("a weight of zero hides a NaN, and a weight of one passes it on") {
  for (const bool bf16 : {false, true}) {
    const Reducer reducer({Algorithm::kHalving}, bf16);
    const auto weight_of = [](int rank) { return static_cast<float>(rank) / 8; };
    const int rank = TheGroup().rank();
    const std::vector<float> spoilt(100, std::nanf("0x7fffff"));
    OnDevice<float> values(*reducer.device, rank == 0 ? spoilt : ValuesOf(rank, 100));
    Must(reducer.reduce->Sum(values.get(), 100, weight_of(rank)));
    CheckSum(values.Read(), TrueSum(100, weight_of), bf16);
    if (rank == 0) values.Write(spoilt);
    Must(reducer.reduce->Sum(values.get(), 100));
    CHECK(std::ranges::all_of(values.Read(), [](float value) { return std::isnan(value); }));
  }
}

// On a GPU the copies have not yet run when Ready is called for their tensors.
TEST_CASE("a bucket is summed only after the kernels that write it") {
  const Reducer reducer({Algorithm::kHalving}, /*bf16=*/false);
  constexpr std::array<size_t, 6> kEdges = {0, 16, 300'000, 300'032, 700'000, 700'010};
  const OnDevice<float> made(*reducer.device, ValuesOf(TheGroup().rank(), kEdges.back()));
  const OnDevice<float> gradient(*reducer.device, std::vector<float>(kEdges.back()));
  std::vector<std::span<float>> tensors;
  for (size_t i = 1; i < kEdges.size(); ++i)
    tensors.emplace_back(gradient.get() + kEdges[i - 1], kEdges[i] - kEdges[i - 1]);
  // The CUDA host harness supports only one thread.
  GradientSum sum(tensors, /*overlap=*/!reducer.comm->on_gpu(), *reducer.reduce, *reducer.comm);
  for (const float weight : {1.0F, 0.5F}) {
    sum.Begin(weight);
    for (size_t i = tensors.size(); i-- > 0;) {
      reducer.device->Copy(tensors[i].data(), made.get() + kEdges[i], tensors[i].size_bytes());
      sum.Ready(i);
    }
    Must(sum.Finish());
    CheckSum(gradient.Read(), TrueSum(kEdges.back(), [=](int /*rank*/) { return weight; }), false);
  }
}

TEST_CASE(
    "AllGather waits for a rank that is still working, and carries messages of unequal sizes") {
  ProcessGroup& group = TheGroup();
  for (const double end = Now() + 0.6; group.rank() == 0 && Now() < end;) {
    absl::SleepFor(absl::Milliseconds(10));
    Must(group.StillWorking());
  }
  const auto bytes_of = [](int rank) { return std::string(size_t{100'000} * rank, 'x'); };
  const std::vector<MessageBatch> all = Must(group.AllGather(
      {Push{.payload = MakePayload(bytes_of(group.rank()))}, Applied{group.rank()}}));
  for (int rank = 0; rank < group.size(); ++rank) {
    CHECK(Bytes(std::get<Push>(all.at(rank).at(0)).payload) == bytes_of(rank));
    CHECK(std::get<Applied>(all.at(rank).at(1)).bytes == rank);
  }
}

}  // namespace
}  // namespace weir

int main(int count, char** words) {
  const int failures = weir::RunTests(count, words);
  if (failures == 0) weir::TheGroup().Leave(weir::OkStatus());
  return failures;
}
