// Checks today's daemons against what released daemons send, without building a release.
#include <absl/strings/escaping.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/util/message_differencer.h>

#include <fstream>

#include "common/protocol/ending.h"
#include "tests/release/recorded_jobs.h"
#include "tests/support/catch.h"

namespace weir::recorded {
namespace {

namespace pb = google::protobuf;

std::string AnyRelease() { return FIXTURES "/frames-" + std::string(GENERATE("0.1")); }

// The wire contract as a release knows it.
class ReleasedContract {
 public:
  explicit ReleasedContract(const std::string& folder) {
    std::ifstream in(folder + "/weir.descriptor", std::ios::binary);
    pb::FileDescriptorProto proto;
    REQUIRE(proto.ParseFromIstream(&in));
    file_ = pool_.BuildFile(proto);
    REQUIRE(file_ != nullptr);
  }

  const pb::FileDescriptor& file() const { return *file_; }

  std::unique_ptr<pb::Message> NewFrame() {
    return std::unique_ptr<pb::Message>(
        factory_.GetPrototype(file_->FindMessageTypeByName("Frame"))->New());
  }

  // Reads a frame as the release does, which ignores the fields that it does not know.
  std::unique_ptr<pb::Message> Read(const std::string& bytes) {
    std::unique_ptr<pb::Message> frame = NewFrame();
    REQUIRE(frame->ParseFromString(bytes));
    frame->DiscardUnknownFields();
    return frame;
  }

  // Describes how two frames differ for the release, apart from sentences that are for people.
  std::string Difference(const std::string& released, const std::string& today) {
    std::string difference;
    pb::util::MessageDifferencer differencer;
    differencer.IgnoreField(pool_.FindFieldByName("weir.v1.End.reason"));
    differencer.IgnoreField(pool_.FindFieldByName("weir.v1.Wait.whom"));
    differencer.set_report_ignores(false);
    differencer.ReportDifferencesToString(&difference);
    differencer.Compare(*Read(released), *Read(today));
    return difference;
  }

 private:
  pb::DescriptorPool pool_;
  pb::DynamicMessageFactory factory_{&pool_};
  const pb::FileDescriptor* file_ = nullptr;
};

Message FromBytes(const std::string& bytes) {
  v1::Frame frame;
  REQUIRE(frame.ParseFromString(bytes));
  Message message = Must(ReadBody(frame));
  if (Payload* payload = PayloadOf(message)) *payload = MakePayload(frame.payload());
  return message;
}

// Every process is today's. Each frame that one sends is compared with the release's, and then
// replaced by it. So each process hears only a released peer, and must answer as that peer expects.
TEST_CASE("daemons that receive a release's frames send what the release sent", "[release]") {
  const std::string folder = AnyRelease();
  const RecordedJob job = GENERATE(from_range(RecordedJobs()));
  ReleasedContract contract(folder);
  std::ifstream recording(folder + "/" + job.name + ".txt");
  int line = 0;
  std::string recorded_route;
  Run(job, [&](const std::string& route, Message& message) {
    ++line;
    CAPTURE(job.name, line);
    std::string base64;
    std::string bytes;
    REQUIRE((recording >> recorded_route >> base64 && absl::Base64Unescape(base64, &bytes)));
    REQUIRE(route == recorded_route);
    const std::string difference = contract.Difference(bytes, ToFrame(message).SerializeAsString());
    INFO(difference);
    REQUIRE(difference.empty());
    message = FromBytes(bytes);
  });
  CHECK(line > 0);
  CHECK_FALSE(recording >> recorded_route);
}

void CheckKept(const pb::EnumDescriptor& released) {
  const pb::EnumDescriptor* today =
      pb::DescriptorPool::generated_pool()->FindEnumTypeByName(released.full_name());
  REQUIRE(today != nullptr);
  for (int i = 0; i < released.value_count(); ++i) {
    const pb::EnumValueDescriptor* value = today->FindValueByNumber(released.value(i)->number());
    REQUIRE(value != nullptr);
    CHECK(value->name() == released.value(i)->name());
  }
}

// A field's DebugString is its declaration, with its label, type, name and number.
void CheckKept(const pb::Descriptor& released) {
  CAPTURE(released.full_name());
  const pb::Descriptor* today =
      pb::DescriptorPool::generated_pool()->FindMessageTypeByName(released.full_name());
  REQUIRE(today != nullptr);
  for (int i = 0; i < released.field_count(); ++i) {
    const pb::FieldDescriptor* field = today->FindFieldByNumber(released.field(i)->number());
    REQUIRE(field != nullptr);
    CHECK(field->DebugString() == released.field(i)->DebugString());
  }
  for (int i = 0; i < released.enum_type_count(); ++i) CheckKept(*released.enum_type(i));
}

TEST_CASE("every released field, enum value and call keeps its name, number and type",
          "[release]") {
  const ReleasedContract contract(AnyRelease());
  const pb::FileDescriptor& released = contract.file();
  for (int i = 0; i < released.message_type_count(); ++i) CheckKept(*released.message_type(i));
  for (int i = 0; i < released.enum_type_count(); ++i) CheckKept(*released.enum_type(i));
  const pb::ServiceDescriptor& service = *released.service(0);
  for (int i = 0; i < service.method_count(); ++i) {
    const pb::MethodDescriptor* today =
        pb::DescriptorPool::generated_pool()->FindMethodByName(service.method(i)->full_name());
    REQUIRE(today != nullptr);
    CHECK(today->DebugString() == service.method(i)->DebugString());
  }
}

// Weir 0.1 sends no cause, and recognises these sentences by their words.
TEST_CASE("the sentences that Weir 0.1 acts on are unchanged, and their causes are read from it",
          "[release]") {
  const auto [outcome, sentence] = GENERATE(table<Status, std::string>({
      {ToldToLeave(), "told to leave before the job finished"},
      {Replaced(3), "another process has the place of shard 3"},
      {OfAnotherRun(), "it holds the state of another run"},
  }));
  CHECK(Reason(outcome) == sentence);
  v1::Frame frame;
  frame.mutable_end()->set_reason(sentence);
  CHECK(std::get<End>(Must(ReadBody(frame))).cause == CauseOf(outcome));
}

}  // namespace
}  // namespace weir::recorded
