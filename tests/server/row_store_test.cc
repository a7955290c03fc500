#include "server/tables/row_store.h"

#include <numeric>

#include "common/job/divergence.h"
#include "tests/sim/table_audit.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

using sim::RowsOf;

std::vector<int64_t> IdRange(int64_t first, size_t count) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

RowGradients GradientsFor(const std::vector<int64_t>& ids, const std::vector<float>& values) {
  std::string bytes(reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int64_t));
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  return {.share = 0.5F,
          .parts = {{0, static_cast<uint32_t>(ids.size()), 0.1F}},
          .payload = MakePayload(bytes)};
}

// One step in which each list of ids is one push.
Status Train(RowStore& store, const std::vector<std::vector<int64_t>>& pushes,
             const RowStore::StepOptions& options = {}) {
  std::vector<PushedRows> read;
  for (const std::vector<int64_t>& ids : pushes) {
    const std::vector<float> values = RandomFloats(ids.size() * store.specs()[0].width, ids[0]);
    read.push_back(Must(PushedRows::Read(GradientsFor(ids, values), store.specs())));
  }
  return store.Step(read, options);
}

TEST_CASE("a new row is nearly normal, and its bits are frozen", "[tables]") {
  const NewRows rows({.name = "user", .width = 4, .init_std = 2, .seed = 7});
  std::vector<float> values(40000);
  for (int64_t id = 0; id < 10000; ++id) rows.Draw(id - 5000, std::span(values).subspan(4 * id, 4));
  CHECK(std::abs(std::accumulate(values.begin(), values.end(), 0.0) / 40000) < 0.03);
  CHECK(std::abs(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / 40000 -
                 4) < 0.1);
  CHECK(ChecksumOf({reinterpret_cast<const char*>(values.data()), 160000}) == 0x66667c92b87e0d1a);
}

TEST_CASE("a new row has the same bits in vectors as one value at a time", "[tables]") {
  const NewRows rows({.name = "user", .init_std = 2, .seed = 7});
  std::vector<float> wide(100);
  rows.Draw(-3, wide);
  for (size_t width = 1; width < wide.size(); ++width) {
    std::vector<float> values(width);
    rows.Draw(-3, values);
    REQUIRE(std::ranges::equal(values, std::span(wide).first(width)));
  }
}

TEST_CASE("a step gives the same rows on any number of threads, and in a copy", "[tables]") {
  const TableSpec table{"t",
                        3,
                        static_cast<RowOptimizer>(GENERATE(range(0, 4))),
                        0.1,
                        0,
                        GENERATE(1, 2),
                        GENERATE(0, 6000)};
  ThreadPool one(1);
  ThreadPool three(3);
  RowStore plain({table}, 1, one);
  RowStore threaded({table}, 1, three);
  RowStore copy({table}, 1, one);
  for (int64_t step = 0; step < 5; ++step) {
    const std::vector pushes = {IdRange(1500 * step, 4000), IdRange(1500 * step - 2000, 4000)};
    std::vector<RowData> changes;
    Must(Train(plain, pushes));
    Must(Train(threaded, pushes, {.changes = &changes}));
    for (const RowData& data : changes) Must(copy.Put(data));
  }
  CHECK(RowsOf(plain).size() > 3000);
  CHECK((RowsOf(threaded) == RowsOf(plain)));
  CHECK((RowsOf(copy) == RowsOf(plain)));
}

TEST_CASE("min_count keeps rare ids out, and max_rows evicts those trained longest ago",
          "[tables]") {
  ThreadPool pool(1);
  RowStore counted({{.name = "t", .width = 1, .min_count = 3}}, 1, pool);
  Must(Train(counted, {{1, 2, 3}, {1, 2}}));
  CHECK(RowsOf(counted).empty());
  Must(Train(counted, {{1, 3}}));
  CHECK(RowsOf(counted).size() == 1);
  CHECK(RowsOf(counted).contains(1));

  RowStore bounded({{.name = "t", .width = 1, .max_rows = 2000}}, 2, pool);
  for (int64_t step = 0; step < 300; ++step) {
    Must(Train(bounded, {IdRange(10 * step, 10), {-1}}));
    CHECK(bounded.counts()[0].rows <= 1000);
  }
  const sim::RowValues rows = RowsOf(bounded);
  CHECK(rows.contains(-1));
  CHECK(rows.size() > 900);
  CHECK(std::next(rows.begin())->first == 3001 - std::ssize(rows));
  CHECK(bounded.counts()[0].evictions == 3001 - std::ssize(rows));
}

TEST_CASE("a store that may not grow still trains its rows, and a row takes little extra memory",
          "[tables]") {
  ThreadPool pool(1);
  RowStore store({{.name = "t", .width = 2}}, 1, pool);
  for (int64_t step = 1; step <= 8; ++step) {
    Must(Train(store, {IdRange(5000 * step, 5000)}));
    CHECK(store.bytes() <= 5000 * step * (8 + 32));
  }
  const sim::RowValues before = RowsOf(store);
  Must(Train(store, {{5000, 7}}, {.may_grow = false}));
  CHECK(RowsOf(store).size() == before.size());
  CHECK(RowsOf(store).at(5000) != before.at(5000));
  CHECK(store.counts()[0].refusals == 1);
}

TEST_CASE("a scan gives each row once, as it was, while training and eviction go on", "[tables]") {
  ThreadPool pool(2);
  const TableSpec table{.name = "t", .width = 100, .max_rows = 12000};
  RowStore store({table}, 1, pool);
  for (int64_t step = 0; step < 10; ++step) Must(Train(store, {IdRange(1000 * step, 1000)}));
  sim::RowValues expected = RowsOf(store);
  RowScan scan(store.tables());
  if (GENERATE(false, true)) {
    scan.SkipUnchanged(std::vector<TableMark>{{.step = 4}});
    expected.erase(expected.begin(), expected.find(4000));
  }
  RowStore read({table}, 1, pool);
  size_t rows = 0;
  for (int64_t step = 0; !scan.done(); ++step) {
    const RowData data = scan.Next();
    for (const TablePart& part : data.parts) rows += part.count;
    Must(read.Put(data));
    Must(Train(store, {IdRange(9000 + 3000 * step, 4000)}, {.snapshot = &scan}));
  }
  CHECK(store.counts()[0].evictions > 0);
  CHECK(rows == expected.size());
  CHECK((RowsOf(read) == expected));
}

TEST_CASE("malformed gradients are refused, and a row that overflows is divergence", "[tables]") {
  ThreadPool pool(1);
  RowStore store({{.name = "t", .width = 1}}, 1, pool);
  const auto read = [&](const RowGradients& message) {
    return PushedRows::Read(message, store.specs());
  };
  CHECK_FALSE(read(GradientsFor({1}, {NAN})).ok());
  CHECK_FALSE(read(GradientsFor({1}, {1, 2})).ok());
  RowGradients message = GradientsFor({1}, {1e38F});
  message.parts[0].rate = 100;
  CHECK(IsDivergence(store.Step(std::vector{Must(read(message))}, {})));
  message.parts[0].table = 1;
  CHECK_FALSE(read(message).ok());
  CHECK_FALSE(store.Check({.parts = {{0, 2}}, .payload = MakePayload("12345678")}).ok());
  CHECK_FALSE(store.Put({.parts = {{0, 1}}, .payload = MakePayload(std::string(20, '\0'))}).ok());
}

}  // namespace
}  // namespace weir
