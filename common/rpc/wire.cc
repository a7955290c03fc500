#include "common/rpc/wire.h"

#include <array>

namespace weir {
namespace {

using Field = google::protobuf::FieldDescriptor;
using Proto = google::protobuf::Message;

const Field* FieldOf(const Proto& proto, const char* name) {
  const Field* field = proto.GetDescriptor()->FindFieldByName(name);
  Require(field != nullptr, "each Fields function names fields of weir.proto");
  return field;
}

// Protocol Buffers allow no list as a map's value, so weir.proto wraps the list in a message.
void Fields(Is<std::vector<float>> auto& m, auto f) { f("values", m); }

template <typename M>
void WriteStruct(const M& value, Proto& out);
template <typename M>
void ReadStruct(const Proto& in, M& value);

// Sets a field, or adds to a repeated one.
template <typename T>
void Put(const T& value, const Field* field, Proto& out) {
  const google::protobuf::Reflection& r = *out.GetReflection();
  const bool add = field->is_repeated();
  if constexpr (std::is_same_v<T, Cause>) {
    r.SetString(&out, field, std::string(NameOf(value)));
  } else if constexpr (std::is_enum_v<T>) {
    r.SetEnumValue(&out, field, static_cast<int>(value));
  } else if constexpr (std::is_same_v<T, bool>) {
    r.SetBool(&out, field, value);
  } else if constexpr (std::is_same_v<T, int>) {
    r.SetInt32(&out, field, value);
  } else if constexpr (std::is_same_v<T, uint32_t>) {
    r.SetUInt32(&out, field, value);
  } else if constexpr (std::is_same_v<T, int64_t>) {
    add ? r.AddInt64(&out, field, value) : r.SetInt64(&out, field, value);
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    add ? r.AddUInt64(&out, field, value) : r.SetUInt64(&out, field, value);
  } else if constexpr (std::is_same_v<T, float>) {
    add ? r.AddFloat(&out, field, value) : r.SetFloat(&out, field, value);
  } else if constexpr (std::is_same_v<T, double>) {
    r.SetDouble(&out, field, value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    add ? r.AddString(&out, field, AsUtf8(value)) : r.SetString(&out, field, AsUtf8(value));
  } else {
    WriteStruct(value, add ? *r.AddMessage(&out, field) : *r.MutableMessage(&out, field));
  }
}

// Gets a field, or item `i` of a repeated one.
template <typename T>
void Get(const Proto& in, const Field* field, int i, T& value) {
  const google::protobuf::Reflection& r = *in.GetReflection();
  const bool item = field->is_repeated();
  if constexpr (std::is_same_v<T, Cause>) {
    const auto name = r.HasField(in, field) ? std::optional(r.GetString(in, field)) : std::nullopt;
    value = ReadCause(name, r.GetString(in, FieldOf(in, "reason")));
  } else if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(r.GetEnumValue(in, field));
  } else if constexpr (std::is_same_v<T, bool>) {
    value = r.GetBool(in, field);
  } else if constexpr (std::is_same_v<T, int>) {
    value = r.GetInt32(in, field);
  } else if constexpr (std::is_same_v<T, uint32_t>) {
    value = r.GetUInt32(in, field);
  } else if constexpr (std::is_same_v<T, int64_t>) {
    value = item ? r.GetRepeatedInt64(in, field, i) : r.GetInt64(in, field);
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    value = item ? r.GetRepeatedUInt64(in, field, i) : r.GetUInt64(in, field);
  } else if constexpr (std::is_same_v<T, float>) {
    value = item ? r.GetRepeatedFloat(in, field, i) : r.GetFloat(in, field);
  } else if constexpr (std::is_same_v<T, double>) {
    value = r.GetDouble(in, field);
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = item ? r.GetRepeatedString(in, field, i) : r.GetString(in, field);
  } else {
    ReadStruct(item ? r.GetRepeatedMessage(in, field, i) : r.GetMessage(in, field), value);
  }
}

template <typename T, template <typename...> typename Template>
constexpr bool kIsA = false;
template <template <typename...> typename Template, typename... Parts>
constexpr bool kIsA<Template<Parts...>, Template> = true;

// The fields for the members of M, in the order of its Fields function. They are looked up once.
template <typename M>
const std::vector<const Field*>& FieldsFor(const M& value, const Proto& proto) {
  static const std::vector<const Field*> fields = [&] {
    std::vector<const Field*> found;
    Fields(value, [&](const char* name, const auto&) { found.push_back(FieldOf(proto, name)); });
    return found;
  }();
  return fields;
}

template <typename M>
void WriteStruct(const M& value, Proto& out) {
  auto next = FieldsFor(value, out).begin();
  Fields(value, [&]<typename T>(const char* /*name*/, const T& member) {
    const Field* field = *next++;
    if constexpr (kIsA<T, std::optional>) {
      if (member) Put(*member, field, out);
    } else if constexpr (kIsA<T, std::vector> || kIsA<T, std::set>) {
      for (const auto& item : member) Put(item, field, out);
    } else if constexpr (kIsA<T, std::map>) {
      for (const auto& [key, item] : member) {
        Proto& entry = *out.GetReflection()->AddMessage(&out, field);
        Put(key, FieldOf(entry, "key"), entry);
        Put(item, FieldOf(entry, "value"), entry);
      }
    } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::string>) {
      if (member != T()) Put(member, field, out);  // a default is not sent anyway
    } else {
      Put(member, field, out);
    }
  });
}

template <typename M>
void ReadStruct(const Proto& in, M& value) {
  const google::protobuf::Reflection& r = *in.GetReflection();
  auto next = FieldsFor(value, in).begin();
  Fields(value, [&]<typename T>(const char* /*name*/, T& member) {
    const Field* field = *next++;
    if constexpr (kIsA<T, std::optional>) {
      if (r.HasField(in, field)) Get(in, field, 0, member.emplace());
    } else if constexpr (kIsA<T, std::vector>) {
      for (int i = 0; i < r.FieldSize(in, field); ++i) Get(in, field, i, member.emplace_back());
    } else if constexpr (kIsA<T, std::set>) {
      // A peer that sends no list has an empty set, whatever this build's default is.
      member.clear();
      for (int i = 0; i < r.FieldSize(in, field); ++i)
        member.insert(r.GetRepeatedString(in, field, i));
    } else if constexpr (kIsA<T, std::map>) {
      for (int i = 0; i < r.FieldSize(in, field); ++i) {
        const Proto& entry = r.GetRepeatedMessage(in, field, i);
        std::string key;
        Get(entry, FieldOf(entry, "key"), 0, key);
        Get(entry, FieldOf(entry, "value"), 0, member[key]);
      }
    } else {
      Get(in, field, 0, member);
    }
  });
}

// The name of the frame's field for each type of Message, in the variant's order. Bundle and
// Lost are left out, because they have no Fields function.
constexpr std::array kBodies = {
    "hello",      "charter",       "roster",    "welcome",   "replay",      "standby",
    "standing",   "push",          "update",    "applied",   "fetch",       "fetch_log",
    "block_data", "evaluation",    "report",    "wait",      "end",         "ask",
    "batches",    "replacement",   "piece",     "link_test", "link_timing", "row_request",
    "row_reply",  "row_gradients", "row_fetch", "row_data",  "copy_state"};
static_assert(kBodies.size() + 2 == std::variant_size_v<Message>);

// Fails for an enum value that this build does not know. Enums occur only as direct fields of a
// frame's body, so nested messages need no check.
Status CheckEnums(const Proto& body) {
  const google::protobuf::Descriptor& type = *body.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const Field* field = type.field(i);
    if (field->type() != Field::TYPE_ENUM) continue;
    const int number = body.GetReflection()->GetEnumValue(body, field);
    if (field->enum_type()->FindValueByNumber(number) == nullptr)
      return Failed("it sent {} {}, which this version of Weir does not know", field->full_name(),
                    number);
  }
  return OkStatus();
}

template <size_t kIndex = 0>
Message ReadKind(const v1::Frame& frame, const Field* body) {
  if constexpr (kIndex + 1 < kBodies.size()) {
    if (body->name() != kBodies[kIndex]) return ReadKind<kIndex + 1>(frame, body);
  }
  std::variant_alternative_t<kIndex, Message> value;
  Get(frame, body, 0, value);
  return value;
}

void WritePlainBody(const Message& message, v1::Frame& frame) {
  std::visit(
      [&]<typename T>(const T& body) {
        if constexpr (!std::is_same_v<T, Lost> && !std::is_same_v<T, Bundle>) {
          static const Field* const field = FieldOf(frame, kBodies[message.index()]);
          Put(body, field, frame);
        }
      },
      message);
}

StatusOr<Message> ReadPlainBody(const v1::Frame& frame) {
  const Field* body = v1::Frame::descriptor()->FindFieldByNumber(frame.body_case());
  if (body == nullptr || frame.has_bundle())
    return Failed("it sent a message that this version of Weir does not know");
  WEIR_TRY(CheckEnums(v1::Frame::GetReflection()->GetMessage(frame, body)));
  return ReadKind(frame, body);
}

void WriteBundle(const Bundle& bundle, v1::Bundle& out) {
  out.set_summed(bundle.summed);
  for (const BundlePart& part : bundle.parts) {
    v1::BundlePart& written = *out.add_parts();
    written.mutable_links()->Add(part.links.begin(), part.links.end());
    written.set_has_payload(part.has_payload);
    if (const auto* lost = std::get_if<Lost>(&part.message)) {
      written.set_lost(AsUtf8(lost->reason));
    } else {
      WritePlainBody(part.message, *written.mutable_frame());
    }
  }
}

StatusOr<Message> ReadBundle(const v1::Bundle& in) {
  Bundle bundle{.summed = in.summed()};
  bundle.parts.reserve(in.parts_size());
  for (const v1::BundlePart& part : in.parts()) {
    WEIR_ASSIGN(Message message,
                part.has_lost() ? Message(Lost{part.lost()}) : ReadPlainBody(part.frame()));
    bundle.parts.push_back(
        {{part.links().begin(), part.links().end()}, std::move(message), part.has_payload()});
  }
  return bundle;
}

}  // namespace

std::string AsUtf8(std::string text) {
  v1::End probe;
  probe.set_reason(text);
  const google::protobuf::LogSilencer quiet;
  if (probe.ParseFromString(probe.SerializeAsString())) return text;
  for (char& c : text) c = static_cast<unsigned char>(c) < 0x80 ? c : '?';
  return text;
}

void WriteBody(const Message& message, v1::Frame& frame) {
  const auto* bundle = std::get_if<Bundle>(&message);
  bundle != nullptr ? WriteBundle(*bundle, *frame.mutable_bundle())
                    : WritePlainBody(message, frame);
}

StatusOr<Message> ReadBody(const v1::Frame& frame) {
  return frame.has_bundle() ? ReadBundle(frame.bundle()) : ReadPlainBody(frame);
}

bool IsHeartbeat(const v1::Frame& frame) {
  return frame.body_case() == v1::Frame::BODY_NOT_SET && frame.payload().empty() &&
         v1::Frame::GetReflection()->GetUnknownFields(frame).empty();
}

void Write(const Version& version, v1::Version& out) { WriteStruct(version, out); }

void Write(const Description& description, v1::Description& out) {
  out.set_run_id(description.run_id);
  WriteStruct(description.manifest, *out.mutable_manifest());
  for (const Address& server : description.servers) out.add_servers(server.ToString());
  out.set_shard(description.shard);
}

StatusOr<Description> Read(const v1::Description& in) {
  Description description{.run_id = in.run_id(), .shard = in.shard()};
  ReadStruct(in.manifest(), description.manifest);
  WEIR_TRY(Validate(description.manifest));
  for (const std::string& server : in.servers()) {
    WEIR_ASSIGN(description.servers.emplace_back(), Address::Parse(server));
  }
  if (in.shard() < 0 || in.shard() >= in.servers_size())
    return Failed("the server names no shards");
  return description;
}

}  // namespace weir
