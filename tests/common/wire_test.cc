#include "common/rpc/wire.h"

#include "tests/support/catch.h"

namespace weir {
namespace {

// Gives every field another value than its default, and than its neighbours'.
template <typename T>
void Fill(T& value, int& next) {
  if constexpr (std::is_same_v<T, bool> || std::is_enum_v<T>) {
    value = static_cast<T>(1);
  } else if constexpr (std::is_arithmetic_v<T>) {
    value = static_cast<T>(++next);
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = std::to_string(++next);
  } else if constexpr (std::is_same_v<T, Features>) {
    value = {std::to_string(++next)};
  } else if constexpr (requires { value.emplace_back(); }) {
    Fill(value.emplace_back(), next);
    Fill(value.emplace_back(), next);
  } else if constexpr (requires { value["key"]; }) {
    Fill(value["key"], next);
  } else if constexpr (requires { value.emplace(); }) {
    Fill(value.emplace(), next);
  } else {
    Fields(value, [&](const char* /*name*/, auto& member) { Fill(member, next); });
  }
}

void CheckAllSet(const google::protobuf::Message& proto) {  // NOLINT(misc-no-recursion)
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  proto.GetReflection()->ListFields(proto, &fields);
  CAPTURE(proto.GetTypeName());
  CHECK(std::ssize(fields) == proto.GetDescriptor()->field_count());
  for (const auto* field : fields) {
    if (field->message_type() == nullptr) continue;
    CheckAllSet(field->is_repeated() ? proto.GetReflection()->GetRepeatedMessage(proto, field, 0)
                                     : proto.GetReflection()->GetMessage(proto, field));
  }
}

TEMPLATE_TEST_CASE("a message fills every field of its wire form, and comes back the same",
                   "[wire]", Hello, RunInfo, Membership, SubscribeReply, Replay, JoinRequest,
                   ShardState, Push, Update, Applied, Fetch, FetchLog, BlockData, Evaluation,
                   Report, Wait, End, BatchRequest, BatchGrant) {
  TestType body;
  int next = 0;
  Fill(body, next);
  v1::Frame frame;
  WriteBody(body, frame);
  CheckAllSet(v1::Frame::GetReflection()->GetMessage(
      frame, v1::Frame::descriptor()->FindFieldByNumber(frame.body_case())));
  v1::Frame again;
  WriteBody(std::get<TestType>(ReadBody(frame).value()), again);
  CHECK(again.DebugString() == frame.DebugString());
}

}  // namespace
}  // namespace weir

int main(int count, char** words) { return weir::RunTests(count, words); }
