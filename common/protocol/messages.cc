#include "common/protocol/messages.h"

namespace weir {

Payload* PayloadOf(Message& message) {
  return std::visit(
      [](auto& body) -> Payload* {
        if constexpr (requires { body.payload; }) return &body.payload;
        return nullptr;
      },
      message);
}

}  // namespace weir
