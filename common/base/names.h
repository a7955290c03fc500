// Converts between enum values and the names that users write. An enum opts in with an overload
// `constexpr auto Names(E)`, which lists the names in the order of the values.
#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace weir {

template <typename... Words>
constexpr auto NameList(Words... words) {
  return std::array<std::string_view, sizeof...(words)>{words...};
}

template <typename E>
constexpr std::string_view NameOf(E value) {
  return Names(E{})[static_cast<size_t>(value)];
}

template <typename E>
constexpr std::optional<E> FromName(std::string_view name) {
  const auto names = Names(E{});
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<E>(i);
  }
  return std::nullopt;
}

}  // namespace weir
