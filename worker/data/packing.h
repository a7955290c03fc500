// Serialises numbers, strings and vectors of them for the data cache. The format is not portable
// between machines.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <type_traits>

#include "common/base/status.h"

namespace weir {

template <typename T>
void PackOne(const T& value, std::string& out) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof(value));
  } else {
    PackOne(value.size(), out);
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      out.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof(value[0]));
    } else {
      for (const auto& item : value) PackOne(item, out);
    }
  }
}

template <typename T>
void UnpackOne(std::string_view& in, T& value) {
  const auto take = [&](void* to, size_t bytes) {
    Require(bytes <= in.size(), "what is unpacked was packed so");
    std::copy_n(in.data(), bytes, static_cast<char*>(to));
    in.remove_prefix(bytes);
  };
  if constexpr (std::is_trivially_copyable_v<T>) {
    take(&value, sizeof(value));
  } else {
    size_t size = 0;
    take(&size, sizeof(size));
    value.resize(size);
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      take(value.data(), size * sizeof(value[0]));
    } else {
      for (auto& item : value) UnpackOne(in, item);
    }
  }
}

template <typename... T>
std::string Pack(const T&... values) {
  std::string out;
  (PackOne(values, out), ...);
  return out;
}

// `bytes` must be what Pack returned for these types.
template <typename... T>
void Unpack(std::string_view bytes, T&... values) {
  (UnpackOne(bytes, values), ...);
}

}  // namespace weir
