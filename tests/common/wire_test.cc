#include "common/rpc/wire.h"

#include "tests/support/catch.h"

namespace weir {
namespace {

// Gives every member a value that differs from its default and from the other members' values.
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
                   Report, Wait, End, BatchRequest, BatchGrant, Replacement, Piece, LinkTest,
                   LinkTiming, RowRequest, RowReply, RowGradients, RowFetch, RowData, CopyState) {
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

TEST_CASE("a bundle comes back with its parts, and one within another is refused", "[wire]") {
  const Bundle bundle{{{{7, 9}, Update{.number = 3}, true}, {{8}, Lost{"gone"}}}, /*summed=*/true};
  v1::Frame frame;
  WriteBody(bundle, frame);
  const Bundle read = std::get<Bundle>(ReadBody(frame).value());
  REQUIRE(read.parts.size() == 2);
  CHECK(read.summed);
  CHECK(read.parts[0].links == std::vector<uint64_t>{7, 9});
  CHECK(read.parts[0].has_payload);
  CHECK(std::get<Update>(read.parts[0].message).number == 3);
  CHECK(std::get<Lost>(read.parts[1].message).reason == "gone");

  frame.mutable_bundle()->mutable_parts(0)->mutable_frame()->mutable_bundle();
  CHECK_FALSE(ReadBody(frame).ok());
}

TEST_CASE("an enum value from a later version is refused, not read as the default", "[wire]") {
  constexpr int kUnknown = 99;
  std::array<v1::Frame, 4> frames;
  frames[0].mutable_end()->set_kind(static_cast<v1::End::Kind>(kUnknown));
  frames[1].mutable_fetch()->set_array(static_cast<v1::Array>(kUnknown));
  frames[2].mutable_block_data()->set_array(static_cast<v1::Array>(kUnknown));
  frames[3].mutable_charter()->set_origin(static_cast<v1::Charter::Origin>(kUnknown));
  for (const v1::Frame& frame : frames)
    CHECK(
        Reason(ReadBody(frame).status()).ends_with("99, which this version of Weir does not know"));
}

TEST_CASE("a message from a later version is refused, and a field from one is ignored", "[wire]") {
  v1::Frame frame;
  CHECK(IsHeartbeat(frame));
  v1::Frame::GetReflection()->MutableUnknownFields(&frame)->AddLengthDelimited(99, "");
  CHECK_FALSE(IsHeartbeat(frame));
  CHECK_FALSE(ReadBody(frame).ok());

  frame.Clear();
  frame.mutable_applied()->set_bytes(7);
  v1::Applied::GetReflection()->MutableUnknownFields(frame.mutable_applied())->AddVarint(99, 1);
  CHECK(std::get<Applied>(ReadBody(frame).value()).bytes == 7);
}

}  // namespace
}  // namespace weir

int main(int count, char** words) { return weir::RunTests(count, words); }
