// Reads the planner's JSON files. Every value is checked, because users may edit these files.
#pragma once

#include <functional>
#include <stdexcept>

#include "common/base/files.h"
#include "common/base/json.h"

namespace weir {

// AmountAt and CountAt read a number of at least `least`. They throw std::range_error if it is
// missing or out of range, so call them only from the `read` function of ReadJsonFile.
inline double AmountAt(const Json& json, const std::string& key, double least = 0) {
  const double amount = json.contains(key) && json[key].is_number() ? json[key].get<double>() : -1;
  if (amount < least || amount > 1e30)
    throw std::range_error(fmt::format("{} has to be a number of at least {}", key, least));
  return amount;
}

inline int64_t CountAt(const Json& json, const std::string& key, double least) {
  const double count = AmountAt(json, key, least);
  if (count > 1e15) throw std::range_error(key + " is too large");
  return static_cast<int64_t>(count);
}

// Parses the file and returns what `read` makes of it. It fails as bad input unless the file's
// `format` is the given one and its `format_version` is 1, or if `read` throws a range or JSON
// error.
template <typename T>
StatusOr<T> ReadJsonFile(const std::string& path, const std::string& format,
                         const std::function<T(const Json&)>& read) {
  WEIR_ASSIGN(const std::string text, ReadFile(path, 64'000'000));
  try {
    const Json json =
        Json::parse(text, [](int depth, auto /*event*/, Json& /*value*/) { return depth < 8; });
    if (json.at("format") != format) return Invalid("{}: not a {} file", path, format);
    if (json.at("format_version") != 1)
      return Invalid("{}: it is from a later version of Weir", path);
    return read(json);
  } catch (const Json::exception&) {
    return Invalid("{}: not a {} file, or a damaged one", path, format);
  } catch (const std::range_error& error) {
    return Invalid("{}: {}", path, error.what());
  }
}

}  // namespace weir
