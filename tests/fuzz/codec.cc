// Fuzzes the codec. The input is two block sizes followed by a payload. Whatever the decoder
// accepts must be safe to apply, and must be unchanged after encoding and decoding it again.
#include "common/params/codec/codec.h"

#include <array>
#include <cmath>
#include <cstring>

#include "tests/fuzz/target.h"

namespace {

bool Decode(std::string_view payload, std::span<const uint32_t> sizes,
            std::span<weir::Delta> deltas) {
  std::vector<weir::EncodedDelta> encoded;
  if (!weir::FindAllDeltas(payload, sizes, encoded).ok()) return false;
  for (size_t i = 0; i < encoded.size(); ++i) weir::DecodeDelta(encoded[i], deltas[i]);
  return true;
}

}  // namespace

void Fuzz(std::string_view input) {
  using weir::Require;
  std::array<uint32_t, 2> sizes{};
  if (input.size() < sizeof(sizes)) return;
  std::memcpy(sizes.data(), input.data(), sizeof(sizes));
  for (uint32_t& size : sizes) size = size % (256 << 10) + 1;
  std::array<weir::Delta, 2> deltas;
  if (!Decode(input.substr(sizeof(sizes)), sizes, deltas)) return;

  std::string payload;
  std::string interleaved;
  for (size_t i = 0; i < deltas.size(); ++i) {
    const weir::Delta& delta = deltas[i];
    Require(delta.values.empty() || delta.values.size() == sizes[i], "values fill the block");
    for (const float value : delta.values) Require(std::isfinite(value), "values are finite");
    Require(std::isfinite(delta.magnitude), "the magnitude is finite");
    for (size_t at = 0; at < delta.entries.size(); ++at) {
      const uint32_t end = at + 1 < delta.entries.size() ? delta.entries[at + 1] / 2 : sizes[i];
      Require(delta.entries[at] / 2 < end, "positions ascend within the block");
    }
    weir::AppendDelta(delta, sizes[i], payload);
    weir::AppendDelta(delta, sizes[i], interleaved, weir::SparseForm::kInterleaved);
  }
  std::array<weir::Delta, 2> again;
  Require(Decode(payload, sizes, again) && again == deltas, "deltas survive coding");
  Require(Decode(interleaved, sizes, again) && again == deltas, "in the other form too");
  Require(interleaved.size() == payload.size(), "both forms have the same size");
}
