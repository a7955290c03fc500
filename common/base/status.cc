#include "common/base/status.h"

#include "common/base/cause.h"

namespace weir {

Status Within(const std::string& context, const Status& status) {
  if (status.ok()) return status;
  return WithCause(CauseOf(status), Status(status.code(), context + ": " + Reason(status)));
}

}  // namespace weir
