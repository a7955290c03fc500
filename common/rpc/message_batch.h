// Packs several messages into one string, for transports other than gRPC, such as MPI.
#pragma once

#include "common/protocol/messages.h"

namespace weir {

using MessageBatch = std::vector<Message>;

std::string Pack(const MessageBatch& batch);
// Fails if the bytes are malformed or hold a message that this build does not know.
StatusOr<MessageBatch> Unpack(std::string_view bytes);

// Returns the first message of type T in the batch, or null if there is none.
template <typename T>
const T* Find(const MessageBatch& batch) {
  for (const Message& message : batch) {
    if (const T* found = std::get_if<T>(&message)) return found;
  }
  return nullptr;
}

}  // namespace weir
