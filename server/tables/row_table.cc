#include "server/tables/row_table.h"

#include <cstring>

namespace weir {
namespace {

constexpr size_t kSampledStamps = 8192;
constexpr int64_t kLastStamp = int64_t{1} << 60;

}  // namespace

RowTable::RowTable(const TableSpec& spec, SlabMemory& memory)
    : spec_(spec), new_rows_(spec), counters_(kMaps) {
  for (uint32_t i = 0; i < kMaps; ++i)
    maps_.push_back(std::make_unique<RowMap>(spec.row_bytes(), memory));
}

// A look-up misses the cache in the set, in the list of slabs and in the row. Each loop starts one
// of those loads for all ids, and waits for none of its own.
void RowTable::FindSome(std::span<const int64_t> ids, bool changes, FoundRows& found) const {
  constexpr size_t kLine = 64;
  const size_t wanted_bytes =
      changes ? spec_.row_bytes() : sizeof(RowHead) + spec_.width * sizeof(float);
  const size_t prefetched = std::min(wanted_bytes, 4 * kLine);
  const auto used = std::span(found).first(std::min(ids.size(), kIdsAtOnce));
  for (size_t i = 0; i < used.size(); ++i) {
    const uint64_t hash = used[i].hash = HashOfId(ids[i]);
    maps_[MapOf(hash)]->Prefetch(hash);
  }
  for (auto& [hash, index, row] : used) {
    const RowMap& map = *maps_[MapOf(hash)];
    index = map.Guess(hash);
    map.PrefetchSlab(index);
  }
  for (auto& [hash, index, row] : used) {
    const RowMap& map = *maps_[MapOf(hash)];
    row = index == RowMap::kAbsent ? nullptr : &map[index];
    const auto* bytes =
        reinterpret_cast<const char*>(row == nullptr && changes ? map.NextRow() : row);
    if (bytes == nullptr) continue;
    for (size_t at = 0; at < prefetched; at += kLine) __builtin_prefetch(bytes + at);
    __builtin_prefetch(bytes + prefetched - 1);
  }
  for (size_t i = 0; i < used.size(); ++i) {
    auto& [hash, index, row] = used[i];
    if (row == nullptr || row->id == ids[i]) continue;
    const RowMap& map = *maps_[MapOf(hash)];
    index = map.Find(ids[i], hash);
    row = index == RowMap::kAbsent ? nullptr : &map[index];
  }
}

void RowTable::Read(std::span<const int64_t> ids, bool bf16, char* out, Scratch& scratch) const {
  const size_t width = spec_.width;
  if (scratch.sums.size() < width) scratch.sums.resize(width);
  FoundRows found;
  for (size_t i = 0; i < ids.size(); ++i, out += width * BytesPerValue(bf16)) {
    if (i % kIdsAtOnce == 0) FindSome(ids.subspan(i), /*changes=*/false, found);
    const RowHead* row = found[i % kIdsAtOnce].row;
    if (row == nullptr) new_rows_.Draw(ids[i], {scratch.sums.data(), width});
    PackValues({row != nullptr ? row->values() : scratch.sums.data(), width}, bf16, out);
  }
}

void RowTable::Sum(const Work& work, Scratch& scratch) const {
  const size_t width = spec_.width;
  const bool merges = work.gradients.size() > 1;  // the ids of one push are distinct
  size_t most = 0;
  for (const TableGradients& push : work.gradients) most += push.ids.size();
  scratch.positions.clear();
  if (merges) scratch.positions.reserve(most / work.groups);
  scratch.ids.clear();
  scratch.pushes.clear();
  if (scratch.sums.size() < most * width) scratch.sums.resize(most * width);
  for (const auto& [ids, values, share] : work.gradients) {
    for (size_t i = 0; i < ids.size(); ++i) {
      if (work.groups > 1 && MapOf(HashOfId(ids[i])) % work.groups != work.group) continue;
      const auto next = static_cast<uint32_t>(scratch.ids.size());
      const uint32_t at = merges ? scratch.positions.try_emplace(ids[i], next).first->second : next;
      float* __restrict sum = &scratch.sums[at * width];
      const float* gradient = values + i * width;
      if (at == next) {
        scratch.ids.push_back(ids[i]);
        scratch.pushes.push_back(1);
        for (size_t k = 0; k < width; ++k) sum[k] = share * gradient[k];
      } else {
        ++scratch.pushes[at];
        for (size_t k = 0; k < width; ++k) sum[k] += share * gradient[k];
      }
    }
  }
}

bool RowTable::Admits(uint64_t hash, uint32_t pushes, Work& work) {
  if (spec_.min_count > 1 && counters_[MapOf(hash)].Add(hash, pushes) < spec_.min_count)
    return false;
  if (work.may_grow || maps_[MapOf(hash)]->has_free_row()) return true;
  ++work.refusals;
  return false;
}

void RowTable::Train(Work& work, Scratch& scratch, BeforeChange before_change) {
  Sum(work, scratch);
  const size_t width = spec_.width;
  const RowStep step(spec_, mark_.step, work.rate);
  const std::span<const int64_t> ids = scratch.ids;
  work.changed.reserve(ids.size());
  FoundRows found;
  for (size_t at = 0; at < ids.size(); ++at) {
    if (at % kIdsAtOnce == 0) FindSome(ids.subspan(at), /*changes=*/true, found);
    auto [hash, index, row] = found[at % kIdsAtOnce];
    if (row == nullptr) {
      if (!Admits(hash, scratch.pushes[at], work)) continue;
      RowMap& map = *maps_[MapOf(hash)];
      row = &map[map.FindOrAdd(ids[at], hash)];
      new_rows_.Draw(ids[at], {row->values(), width});
      std::fill_n(row->values() + width, spec_.state_floats(), 0.0F);
    } else {
      before_change({MapOf(hash), index}, *row);
    }
    row->stamp = mark_.step;
    work.finite = step.Update(*row, &scratch.sums[at * width]) && work.finite;
    work.changed.push_back(row);
  }
}

// Returns a floor that about `kept` rows reach, and that at least one row does not.
int64_t RowTable::FloorToKeep(int64_t kept) const {
  const int64_t total = rows();
  const size_t stride = total / kSampledStamps + 1;
  std::vector<int64_t> stamps;
  for (const auto& map : maps_) {
    for (size_t index = 0; index < map->end(); index += stride) {
      if (const int64_t stamp = (*map)[index].stamp; stamp != 0) stamps.push_back(stamp);
    }
  }
  if (stamps.empty()) return mark_.floor + 1;
  const auto last_evicted = stamps.begin() + (std::ssize(stamps) - 1) * (total - kept) / total;
  std::ranges::nth_element(stamps, last_evicted);
  return *last_evicted + 1;
}

void RowTable::RemoveBelow(int64_t floor, BeforeChange before_change) {
  mark_.floor = floor;
  for (uint32_t number = 0; number < kMaps; ++number) {
    RowMap& map = *maps_[number];
    for (uint32_t index = 0; index < map.end(); ++index) {
      if (map[index].stamp == 0 || map[index].stamp >= floor) continue;
      before_change({number, index}, map[index]);
      map.Remove(index);
    }
  }
}

int64_t RowTable::EvictBeyond(int64_t most, BeforeChange before_change) {
  const int64_t before = rows();
  while (rows() > most) RemoveBelow(FloorToKeep(most - most / 16), before_change);
  return before - rows();
}

Status RowTable::Put(const TableRows& rows) {
  std::vector<int64_t> ids(rows.size());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = rows[i].id;
  FoundRows found;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i % kIdsAtOnce == 0) FindSome(std::span(ids).subspan(i), /*changes=*/true, found);
    const int64_t stamp = rows[i].stamp;
    if (stamp < 1 || stamp > kLastStamp) return Failed("a row has the stamp {}", stamp);
    auto [hash, index, row] = found[i % kIdsAtOnce];
    RowMap& map = *maps_[MapOf(hash)];
    std::memcpy(row != nullptr ? row : &map[map.FindOrAdd(ids[i], hash)], &rows[i], rows.row_bytes);
    mark_.step = std::max(mark_.step, stamp);
  }
  return OkStatus();
}

void RowTable::Reach(const TableMark& mark) {
  mark_.step = std::clamp(mark.step, mark_.step, kLastStamp);
  if (mark.floor > mark_.floor) RemoveBelow(mark.floor, [](RowPlace, const RowHead&) {});
}

int64_t RowTable::rows() const {
  size_t rows = 0;
  for (const auto& map : maps_) rows += map->size();
  return static_cast<int64_t>(rows);
}

int64_t RowTable::bytes() const {
  size_t bytes = 0;
  for (uint32_t i = 0; i < kMaps; ++i) bytes += maps_[i]->bytes() + counters_[i].bytes();
  return static_cast<int64_t>(bytes);
}

}  // namespace weir
