// Support for the `Fields` functions that stand beside the protocol's structs.
//
// `Fields(m, f)` calls `f(name, member)` for each member of `m` that travels, payloads aside. The
// name is the field's in proto/weir.proto. `m` may be const or not, so one list serves both reading
// and writing (common/rpc/wire.cc). The structs keep Protocol Buffers out of all other code.
#pragma once

#include <concepts>

#include "common/job/features.h"
#include "common/params/blocks/manifest.h"

namespace weir {

template <typename M, typename T>
concept Is = std::same_as<std::remove_const_t<M>, T>;

// These structs belong to lower layers, which know nothing of the wire.
void Fields(Is<TypedValue> auto& m, auto f) {
  f("flag", m.flag);
  f("integer", m.integer);
  f("real", m.real);
  f("text", m.text);
}
void Fields(Is<TensorInfo> auto& m, auto f) {
  f("name", m.name);
  f("shape", m.shape);
  f("type", m.type);
  f("thresholded", m.thresholded);
  f("init_bound", m.init_bound);
  f("exact", m.exact);
  f("aliases", m.aliases);
}
void Fields(Is<Manifest> auto& m, auto f) {
  f("tensors", m.tensors);
  f("constants", m.constants);
  f("metadata", m.metadata);
  f("samples", m.samples);
  f("test_samples", m.test_samples);
  f("data_digest", m.data_digest);
  f("validation_samples", m.validation_samples);
}

}  // namespace weir
