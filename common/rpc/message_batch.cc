// A packed message is its serialized frame, followed by its payload if its kind has one. Each of
// the two is preceded by its length as a varint.
#include "common/rpc/message_batch.h"

#include <google/protobuf/io/coded_stream.h>

#include "common/rpc/wire.h"

namespace weir {
namespace {

namespace io = google::protobuf::io;

void AppendPart(std::string_view part, std::string& bytes) {
  std::array<uint8_t, 10> length{};
  bytes.append(length.data(),
               io::CodedOutputStream::WriteVarint64ToArray(part.size(), length.data()));
  bytes += part;
}

bool ReadPart(io::CodedInputStream& stream, std::string& part) {
  int length = 0;
  return stream.ReadVarintSizeAsInt(&length) && stream.ReadString(&part, length);
}

}  // namespace

std::string Pack(const MessageBatch& batch) {
  std::string bytes;
  for (Message message : batch) {
    v1::Frame frame;
    WriteBody(message, frame);
    AppendPart(frame.SerializeAsString(), bytes);
    if (const Payload* payload = PayloadOf(message)) AppendPart(Bytes(*payload), bytes);
  }
  return bytes;
}

StatusOr<MessageBatch> Unpack(std::string_view bytes) {
  io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                              static_cast<int>(bytes.size()));
  MessageBatch batch;
  while (stream.CurrentPosition() < std::ssize(bytes)) {
    std::string part;
    v1::Frame frame;
    if (!ReadPart(stream, part) || !frame.ParseFromString(part))
      return Failed("a message cannot be read");
    WEIR_ASSIGN(Message message, ReadBody(frame));
    Payload* payload = PayloadOf(message);
    if (payload != nullptr && !ReadPart(stream, part)) return Failed("a message cannot be read");
    if (payload != nullptr) *payload = MakePayload(std::move(part));
    batch.push_back(std::move(message));
  }
  return batch;
}

}  // namespace weir
