#include "common/job/features.h"

#include <fmt/core.h>

namespace weir {

std::string TypedValue::ToString() const {
  if (flag) return fmt::format("{}", *flag);
  if (integer) return fmt::format("{}", *integer);
  return real ? fmt::format("{}", *real) : text.value_or("");
}

}  // namespace weir
