#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace weir {

using Json = nlohmann::ordered_json;

// Ends with a newline; an indent of -1 makes one line. Bytes that are not UTF-8 are replaced.
inline std::string Dump(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace weir
