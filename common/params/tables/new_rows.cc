// The values of a new row. A value is the sum of four uniform 16-bit numbers, whose standard
// deviation is 65536 / sqrt(3). Saved tables rely on these bits for the ids that they lack, so the
// formula is frozen.
#include <cmath>

#include "common/params/tables/table_spec.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/params/tables/new_rows.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace weir::HWY_NAMESPACE {
namespace {

// The compiler vectorises this loop.
void DrawValuesFor(uint64_t key, float scale, std::span<float> values) {
  constexpr uint64_t kAlternateHalves = 0x0000ffff0000ffff;
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t bits = RandomBits(key, i);
    const uint64_t pairs = (bits & kAlternateHalves) + (bits >> 16 & kAlternateHalves);
    const auto sum = static_cast<int32_t>((pairs & 0xffffffff) + (pairs >> 32));
    values[i] = static_cast<float>(sum - 2 * 65535) * scale;
  }
}

}  // namespace
}  // namespace weir::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weir {

HWY_EXPORT(DrawValuesFor);

NewRows::NewRows(const TableSpec& table)
    : key_(RandomKey(table.seed, RandomUse::kNewRows, 0)),
      scale_(static_cast<float>(table.init_std * std::sqrt(3.0) / 65536)) {
  for (const char letter : table.name) key_ = RandomBits(key_, static_cast<uint8_t>(letter));
}

void NewRows::Draw(int64_t id, std::span<float> values) const {
  HWY_DYNAMIC_DISPATCH(DrawValuesFor)(RandomBits(key_, static_cast<uint64_t>(id)), scale_, values);
}

}  // namespace weir
#endif
