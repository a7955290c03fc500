// Several messages in one string, for ways other than gRPC.
#pragma once

#include "common/protocol/messages.h"

namespace weir {

using MessageBatch = std::vector<Message>;

std::string Pack(const MessageBatch& batch);
StatusOr<MessageBatch> Unpack(std::string_view bytes);

// The first message of that kind, or null.
template <typename T>
const T* Find(const MessageBatch& batch) {
  for (const Message& message : batch) {
    if (const T* found = std::get_if<T>(&message)) return found;
  }
  return nullptr;
}

}  // namespace weir
