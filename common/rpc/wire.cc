#include "common/rpc/wire.h"

namespace weir {
namespace {

// Protocol Buffers refuse text that is not UTF-8, and names and paths may be any bytes.
std::string AsUtf8(std::string text) {
  v1::End probe;
  probe.set_reason(text);
  const google::protobuf::LogSilencer quiet;
  if (probe.ParseFromString(probe.SerializeAsString())) return text;
  for (char& c : text) c = static_cast<unsigned char>(c) < 0x80 ? c : '?';
  return text;
}

void Write(const Manifest& manifest, v1::Manifest& out) {
  for (const TensorInfo& tensor : manifest.tensors) {
    v1::Tensor& entry = *out.add_tensors();
    entry.set_name(tensor.name);
    entry.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
    entry.set_type(tensor.type);
    entry.set_thresholded(tensor.thresholded);
    entry.set_init_bound(tensor.init_bound);
  }
  for (const auto& [name, values] : manifest.constants) {
    (*out.mutable_constants())[name].mutable_values()->Assign(values.begin(), values.end());
  }
  out.mutable_metadata()->insert(manifest.metadata.begin(), manifest.metadata.end());
  out.set_samples(manifest.samples);
  out.set_test_samples(manifest.test_samples);
  out.set_data_digest(manifest.data_digest);
}

Manifest Read(const v1::Manifest& in) {
  Manifest manifest{.metadata = {in.metadata().begin(), in.metadata().end()},
                    .samples = in.samples(),
                    .test_samples = in.test_samples(),
                    .data_digest = in.data_digest()};
  for (const v1::Tensor& tensor : in.tensors()) {
    manifest.tensors.push_back({tensor.name(),
                                {tensor.shape().begin(), tensor.shape().end()},
                                tensor.type(),
                                tensor.thresholded(),
                                tensor.init_bound()});
  }
  for (const auto& [name, floats] : in.constants()) {
    manifest.constants[name] = {floats.values().begin(), floats.values().end()};
  }
  return manifest;
}

Version Read(const v1::Version& in) { return {in.term(), in.number()}; }

void Write(const Grant& grant, v1::Grant& out) {
  for (const Lease& lease : grant.leases) {
    v1::Lease& entry = *out.add_leases();
    entry.set_begin(lease.begin);
    entry.set_count(lease.count);
    entry.set_share(lease.share);
    entry.set_evaluate(lease.evaluate);
  }
  out.set_last(grant.last);
}

Grant Read(const v1::Grant& in) {
  Grant grant{.last = in.last()};
  for (const v1::Lease& lease : in.leases()) {
    grant.leases.push_back({lease.begin(), lease.count(), lease.share(), lease.evaluate()});
  }
  return grant;
}

void Write(const Hello& hello, v1::Frame& frame) {
  v1::Hello& out = *frame.mutable_hello();
  out.set_protocol(hello.protocol);
  out.set_run_id(hello.run_id);
  out.set_worker_id(hello.worker_id);
  out.set_shard(hello.shard);
  out.mutable_settings()->insert(hello.settings.begin(), hello.settings.end());
  if (hello.manifest) Write(*hello.manifest, *out.mutable_manifest());
  out.set_name(AsUtf8(hello.identity.name));
  out.set_host(AsUtf8(hello.identity.host));
  out.set_device(AsUtf8(hello.identity.device));
  out.set_metrics_address(hello.identity.metrics_address);
}

Hello Read(const v1::Hello& in) {
  return {in.protocol(),
          in.run_id(),
          in.worker_id(),
          in.shard(),
          Settings(in.settings().begin(), in.settings().end()),
          in.has_manifest() ? std::optional(Read(in.manifest())) : std::nullopt,
          Identity{in.name(), in.host(), in.device(), in.metrics_address()}};
}

void Write(const Welcome& welcome, v1::Frame& frame) {
  v1::Welcome& out = *frame.mutable_welcome();
  out.set_run_id(welcome.run_id);
  out.set_term(welcome.term);
  const Roster& roster = welcome.roster;
  out.mutable_roster()->set_number(roster.number);
  out.mutable_roster()->mutable_workers()->Assign(roster.workers.begin(), roster.workers.end());
  out.set_planned_workers(welcome.planned_workers);
  if (welcome.manifest) Write(*welcome.manifest, *out.mutable_manifest());
  Write(welcome.grant, *out.mutable_grant());
}

Welcome Read(const v1::Welcome& in) {
  const v1::Roster& roster = in.roster();
  return {in.run_id(),
          in.term(),
          Roster{roster.number(), {roster.workers().begin(), roster.workers().end()}},
          in.planned_workers(),
          in.has_manifest() ? std::optional(Read(in.manifest())) : std::nullopt,
          Read(in.grant())};
}

void Write(const Push& push, v1::Frame& frame) {
  v1::Push& out = *frame.mutable_push();
  out.set_term(push.term);
  out.set_step(push.step);
  out.set_samples(push.samples);
  out.set_loss(push.loss);
  out.set_staleness(push.staleness);
  out.set_share(push.share);
  out.set_rate(push.rate);
}

Push Read(const v1::Push& in) {
  return {in.term(), in.step(), in.samples(), in.loss(), in.staleness(), in.share(), in.rate()};
}

void Write(const Update& update, v1::Frame& frame) {
  v1::Update& out = *frame.mutable_update();
  weir::Write(update.version, *out.mutable_version());
  const Acks& acks = update.acks;
  out.mutable_acks()->set_advance(acks.advance);
  out.mutable_acks()->mutable_slots()->Assign(acks.slots.begin(), acks.slots.end());
  out.mutable_acks()->mutable_slot_advances()->Assign(acks.slot_advances.begin(),
                                                      acks.slot_advances.end());
  out.set_clock(update.clock);
  out.set_final(update.final);
  for (const Checksum& checksum : update.checksums) {
    v1::Checksum& entry = *out.add_checksums();
    entry.set_block(checksum.block);
    entry.set_value(checksum.value);
  }
  if (update.grant.last || !update.grant.leases.empty()) Write(update.grant, *out.mutable_grant());
}

Update Read(const v1::Update& in) {
  const v1::Acks& acks = in.acks();
  Update update{.version = Read(in.version()),
                .acks = {acks.advance(),
                         {acks.slots().begin(), acks.slots().end()},
                         {acks.slot_advances().begin(), acks.slot_advances().end()}},
                .clock = in.clock(),
                .final = in.final(),
                .grant = Read(in.grant())};
  for (const v1::Checksum& checksum : in.checksums()) {
    update.checksums.push_back({checksum.block(), checksum.value()});
  }
  return update;
}

void Write(const Idle& /*idle*/, v1::Frame& frame) { frame.mutable_idle(); }
void Write(const Applied& applied, v1::Frame& frame) {
  frame.mutable_applied()->set_number(applied.number);
}
void Write(const Resend& resend, v1::Frame& frame) {
  frame.mutable_resend()->set_block(resend.block);
}

void Write(const BlockData& data, v1::Frame& frame) {
  frame.mutable_block_data()->set_block(data.block);
  weir::Write(data.version, *frame.mutable_block_data()->mutable_version());
}

void Write(const Evaluation& evaluation, v1::Frame& frame) {
  v1::Evaluation& out = *frame.mutable_evaluation();
  out.set_position(evaluation.position);
  out.set_loss(evaluation.loss);
  if (evaluation.accuracy) out.set_accuracy(*evaluation.accuracy);
}

Evaluation Read(const v1::Evaluation& in) {
  return {in.position(), in.loss(),
          in.has_accuracy() ? std::optional(in.accuracy()) : std::nullopt};
}

void Write(const Report& report, v1::Frame& frame) {
  v1::Report& out = *frame.mutable_report();
  out.set_bytes_pushed(report.bytes_pushed);
  out.set_bytes_pulled(report.bytes_pulled);
  out.set_data_seconds(static_cast<float>(report.seconds.data));
  out.set_compute_seconds(static_cast<float>(report.seconds.compute));
  out.set_encode_seconds(static_cast<float>(report.seconds.encode));
  out.set_wait_seconds(static_cast<float>(report.seconds.wait));
  out.set_done(report.done);
}

Report Read(const v1::Report& in) {
  return {
      in.bytes_pushed(), in.bytes_pulled(),
      TimeSplit{in.data_seconds(), in.compute_seconds(), in.encode_seconds(), in.wait_seconds()},
      in.done()};
}

void Write(const End& end, v1::Frame& frame) {
  frame.mutable_end()->set_kind(static_cast<v1::End::Kind>(end.kind));
  frame.mutable_end()->set_reason(AsUtf8(end.reason));
}

End Read(const v1::End& in) {
  const bool known = v1::End::Kind_IsValid(in.kind());
  return {known ? static_cast<End::Kind>(in.kind()) : End::Kind::kFailed, in.reason()};
}

void Write(const Lost& /*lost*/, v1::Frame& /*frame*/) { Require(false, "Lost is never sent"); }

}  // namespace

void WriteBody(const Message& message, v1::Frame& frame) {
  std::visit([&](const auto& body) { Write(body, frame); }, message);
}

std::optional<Message> ReadBody(const v1::Frame& frame) {
  switch (frame.body_case()) {
    case v1::Frame::kHello:
      return Read(frame.hello());
    case v1::Frame::kWelcome:
      return Read(frame.welcome());
    case v1::Frame::kPush:
      return Read(frame.push());
    case v1::Frame::kUpdate:
      return Read(frame.update());
    case v1::Frame::kIdle:
      return Idle{};
    case v1::Frame::kApplied:
      return Applied{frame.applied().number()};
    case v1::Frame::kResend:
      return Resend{frame.resend().block()};
    case v1::Frame::kBlockData:
      return BlockData{frame.block_data().block(), Read(frame.block_data().version())};
    case v1::Frame::kEvaluation:
      return Read(frame.evaluation());
    case v1::Frame::kReport:
      return Read(frame.report());
    case v1::Frame::kEnd:
      return Read(frame.end());
    case v1::Frame::BODY_NOT_SET:
      break;
  }
  return std::nullopt;
}

Payload* PayloadOf(Message& message) {
  if (auto* push = std::get_if<Push>(&message)) return &push->payload;
  if (auto* update = std::get_if<Update>(&message)) return &update->payload;
  if (auto* data = std::get_if<BlockData>(&message)) return &data->payload;
  return nullptr;
}

void Write(const Version& version, v1::Version& out) {
  out.set_term(version.term);
  out.set_number(version.number);
}

void Write(const Description& description, v1::Description& out) {
  out.set_run_id(description.run_id);
  Write(description.manifest, *out.mutable_manifest());
  for (const Address& server : description.servers) out.add_servers(server.ToString());
  out.set_shard(description.shard);
}

StatusOr<Description> Read(const v1::Description& in) {
  Description description{
      .run_id = in.run_id(), .manifest = Read(in.manifest()), .shard = in.shard()};
  WEIR_TRY(Validate(description.manifest));
  for (const std::string& server : in.servers()) {
    WEIR_ASSIGN(description.servers.emplace_back(), Address::Parse(server));
  }
  if (in.shard() < 0 || in.shard() >= in.servers_size())
    return Failed("the server names no shards");
  return description;
}

}  // namespace weir
