// Times look-ups and updates of random rows on one thread: in a RowStore, and in a bare loop over
// the same kind of map. Usage: row_rates ROWS
#include <cstring>
#include <numeric>

#include "common/base/json.h"
#include "common/base/time.h"
#include "server/tables/row_store.h"

namespace weir {
namespace {

constexpr size_t kWidth = 16;
constexpr uint32_t kIdsPerCall = 8192;
constexpr int kCalls = 200;

RowGradients Gradients(const std::vector<int64_t>& ids, const std::vector<float>& values) {
  std::string bytes(reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int64_t));
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  return {.share = 1, .parts = {{0, kIdsPerCall, 0.01F}}, .payload = MakePayload(bytes)};
}

Json Measure(int64_t rows) {
  const TableSpec table{"t", kWidth, RowOptimizer::kRowwiseAdagrad, 0.01};
  ThreadPool pool(1);
  RowStore store({table}, 1, pool);
  std::vector<int64_t> ids(kIdsPerCall);
  std::vector<float> values(kIdsPerCall * kWidth, 0.5F);
  const auto read = [&] {
    return std::vector{PushedRows::Read(Gradients(ids, values), store.specs()).value()};
  };
  for (int64_t first = 0; first < rows; first += kIdsPerCall) {
    std::iota(ids.begin(), ids.end(), first);
    store.Step(read(), {}).IgnoreError();
  }
  SlabMemory memory;
  RowMap bare(table.row_bytes(), memory);
  for (int64_t id = 0; id < rows; ++id)
    std::fill_n(bare[bare.FindOrAdd(id, HashOfId(id))].values(), kWidth + 1, 0.0F);

  uint64_t drawn = 0;
  // `prepare` is not timed, and returns the work for the present ids.
  const auto rate = [&](const auto& prepare) {
    double seconds = 0;
    for (int call = 0; call < kCalls; ++call) {
      for (int64_t& id : ids) id = static_cast<int64_t>(RandomBits(1, drawn++) % rows);
      const auto work = prepare();
      Stopwatch watch;
      work();
      seconds += watch.Lap();
    }
    return kCalls * kIdsPerCall / seconds;
  };
  const auto for_each_row = [&](const auto& use) {
    return rate([&] {
      return [&] {
        for (size_t i = 0; i < ids.size(); ++i)
          use(bare[bare.Find(ids[i], HashOfId(ids[i]))], &values[i * kWidth]);
      };
    });
  };
  Json json;
  json["Its store alone"]["look-ups"] = rate([&] {
    const RowRequest request{.parts = {{0, kIdsPerCall}}, .payload = Gradients(ids, {}).payload};
    return [&store, request] { store.LookUp(request); };
  });
  json["Its store alone"]["updates"] =
      rate([&] { return [&store, pushes = read()] { store.Step(pushes, {}).IgnoreError(); }; });
  const RowStep step(table, 1, 0.01F);
  json["A bare loop"]["updates"] =
      for_each_row([&](RowHead& row, const float* gradient) { step.Update(row, gradient); });
  json["A bare loop"]["look-ups"] = for_each_row([](const RowHead& row, float* out) {
    std::memcpy(out, row.values(), sizeof(float) * kWidth);
  });
  return json;
}

}  // namespace
}  // namespace weir

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const int64_t rows = argc == 2 ? std::strtoll(argv[1], nullptr, 10) : 0;
  if (rows < 1) return std::fputs("usage: row_rates ROWS\n", stderr), 2;
  std::fputs(weir::Dump(weir::Measure(rows)).c_str(), stdout);
}
