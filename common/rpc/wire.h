// Messages to and from their Protocol Buffers form.
#pragma once

#include <optional>

#include "common/protocol/messages.h"
#include "proto/weir.pb.h"

namespace weir {

// Protocol Buffers refuse text that is not UTF-8, and names and paths may be any bytes.
std::string AsUtf8(std::string text);

// Sets the frame's body. The payload is left to the caller, who cuts it into pieces.
void WriteBody(const Message& message, v1::Frame& frame);

// Nothing for a frame without a body, or with one from a later version.
std::optional<Message> ReadBody(const v1::Frame& frame);

// Null for a kind of message that has no payload.
Payload* PayloadOf(Message& message);

void Write(const Version& version, v1::Version& out);
void Write(const Description& description, v1::Description& out);
StatusOr<Description> Read(const v1::Description& in);

}  // namespace weir
