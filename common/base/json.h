#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace weir {

// A JSON value whose objects keep their keys in the order of insertion.
using Json = nlohmann::ordered_json;

// Returns the JSON text with a final newline. An `indent` of -1 puts it on one line. Bytes that are
// not valid UTF-8 are replaced.
inline std::string Dump(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace weir
