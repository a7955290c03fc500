// Several messages in one string, for ways other than gRPC.
#pragma once

#include "common/protocol/messages.h"

namespace weir {

using Parcel = std::vector<Message>;

std::string Pack(const Parcel& parcel);
StatusOr<Parcel> Unpack(std::string_view bytes);

// The first message of that kind, or null.
template <typename T>
const T* Find(const Parcel& parcel) {
  for (const Message& message : parcel) {
    if (const T* found = std::get_if<T>(&message)) return found;
  }
  return nullptr;
}

}  // namespace weir
