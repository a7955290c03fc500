#include "server/tables/row_table.h"

#include <cstring>

namespace weir {
namespace {

constexpr size_t kIdsAhead = 12;
// Rows are found this many at a time, so that they are still in the cache when they are used.
constexpr size_t kIdsAtOnce = 256;
constexpr size_t kSampledStamps = 8192;
constexpr int64_t kLastStamp = int64_t{1} << 60;

}  // namespace

RowTable::RowTable(const TableSpec& spec) : spec_(spec), new_rows_(spec), counters_(kMaps) {
  for (uint32_t i = 0; i < kMaps; ++i) maps_.push_back(std::make_unique<RowMap>(spec.row_bytes()));
}

// Each look-up misses the cache in the set and then in the row. The set is prefetched some ids
// ahead, and the loop does not wait for the rest of a row.
void RowTable::FindAll(std::span<const int64_t> ids, size_t wanted_bytes, Scratch& scratch) const {
  constexpr size_t kLine = 64;
  const size_t prefetched = std::min(wanted_bytes, 4 * kLine);
  scratch.indices.resize(ids.size());
  for (size_t ahead = 0; ahead < ids.size() + kIdsAhead; ++ahead) {
    if (ahead < ids.size()) {
      const uint64_t hash = HashOfId(ids[ahead]);
      maps_[MapOf(hash)]->Prefetch(ids[ahead], hash);
    }
    if (ahead < kIdsAhead) continue;
    const size_t i = ahead - kIdsAhead;
    const uint64_t hash = HashOfId(ids[i]);
    const RowMap& map = *maps_[MapOf(hash)];
    const uint32_t index = scratch.indices[i] = map.Find(ids[i], hash);
    if (index == RowMap::kAbsent) continue;
    const char* row = reinterpret_cast<const char*>(&map[index]);
    for (size_t at = kLine; at < prefetched; at += kLine) __builtin_prefetch(row + at);
    __builtin_prefetch(row + prefetched - 1);
  }
}

void RowTable::Read(std::span<const int64_t> ids, bool bf16, char* out, Scratch& scratch) const {
  const size_t width = spec_.width;
  scratch.sums.resize(width);
  for (size_t begin = 0; begin < ids.size(); begin += kIdsAtOnce) {
    const auto part = ids.subspan(begin, std::min(kIdsAtOnce, ids.size() - begin));
    FindAll(part, sizeof(RowHead) + width * sizeof(float), scratch);
    for (size_t i = 0; i < part.size(); ++i, out += width * BytesPerValue(bf16)) {
      const float* values = scratch.sums.data();
      if (scratch.indices[i] == RowMap::kAbsent) {
        new_rows_.Draw(part[i], scratch.sums);
      } else {
        values = (*maps_[MapOf(HashOfId(part[i]))])[scratch.indices[i]].values();
      }
      PackValues({values, width}, bf16, out);
    }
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
  for (size_t at = 0; at < ids.size(); ++at) {
    if (at % kIdsAtOnce == 0)
      FindAll(ids.subspan(at, std::min(kIdsAtOnce, ids.size() - at)), spec_.row_bytes(), scratch);
    const uint64_t hash = HashOfId(ids[at]);
    RowMap& map = *maps_[MapOf(hash)];
    uint32_t index = scratch.indices[at % kIdsAtOnce];
    if (index == RowMap::kAbsent) {
      if (!Admits(hash, scratch.pushes[at], work)) continue;
      index = map.FindOrAdd(ids[at], hash);
      new_rows_.Draw(ids[at], {map[index].values(), width});
      std::fill_n(map[index].values() + width, spec_.state_floats(), 0.0F);
    } else {
      before_change({MapOf(hash), index}, map[index]);
    }
    RowHead& row = map[index];
    row.stamp = mark_.step;
    work.finite = step.Update(row, &scratch.sums[at * width]) && work.finite;
    work.changed.push_back(&row);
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
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i + kIdsAhead < rows.size()) {
      const int64_t later = rows[i + kIdsAhead].id;
      maps_[MapOf(HashOfId(later))]->Prefetch(later, HashOfId(later));
    }
    const auto [id, stamp] = std::pair<int64_t, int64_t>(+rows[i].id, +rows[i].stamp);
    if (stamp < 1 || stamp > kLastStamp) return Failed("a row has the stamp {}", stamp);
    RowMap& map = *maps_[MapOf(HashOfId(id))];
    std::memcpy(&map[map.FindOrAdd(id, HashOfId(id))], &rows[i], rows.row_bytes);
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
