// Converts messages to and from their Protocol Buffers form.
#pragma once

#include <optional>

#include "common/protocol/messages.h"
#include "proto/weir.pb.h"

namespace weir {

// Returns `text` if it is valid UTF-8, and otherwise replaces each non-ASCII byte with '?'.
// Protocol Buffers refuse strings that are not UTF-8, but names and paths may hold any bytes.
std::string AsUtf8(std::string text);

// Sets the frame's body. The payload is left to the caller, who cuts it into pieces.
void WriteBody(const Message& message, v1::Frame& frame);

// Fails for a message or an enum value that this build does not know. A newer peer sends those only
// after negotiating a feature, so receiving one is an error. Unknown fields are ignored.
StatusOr<Message> ReadBody(const v1::Frame& frame);

// Whether the frame is empty. Such a frame only shows that its sender is alive.
bool IsHeartbeat(const v1::Frame& frame);

void Write(const Version& version, v1::Version& out);
void Write(const Description& description, v1::Description& out);
StatusOr<Description> Read(const v1::Description& in);

}  // namespace weir
