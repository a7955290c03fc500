// Each message's fields under their names in proto/weir.proto, payloads aside. One list serves
// reading and writing; `M` is the struct, const or not.
#pragma once

#include <concepts>

#include "common/protocol/messages.h"

namespace weir {

template <typename M, typename T>
concept Is = std::same_as<std::remove_const_t<M>, T>;

// clang-format off
void Fields(Is<TensorInfo> auto& m, auto f) {
  f("name", m.name); f("shape", m.shape); f("type", m.type); f("thresholded", m.thresholded);
  f("init_bound", m.init_bound); f("exact", m.exact); f("aliases", m.aliases);
}
void Fields(Is<Manifest> auto& m, auto f) {
  f("tensors", m.tensors); f("constants", m.constants); f("metadata", m.metadata);
  f("samples", m.samples); f("test_samples", m.test_samples); f("data_digest", m.data_digest);
  f("validation_samples", m.validation_samples);
}
void Fields(Is<Version> auto& m, auto f) { f("era", m.generation); f("term", m.term); f("number", m.number); }
void Fields(Is<Participant> auto& m, auto f) { f("worker", m.worker); f("ticket", m.incarnation); f("first", m.first); }
void Fields(Is<Barrier> auto& m, auto f) {
  f("id", m.id); f("step", m.step); f("final", m.final); f("unsaved", m.unsaved);
}
void Fields(Is<Membership> auto& m, auto f) {
  f("version", m.version); f("workers", m.workers); f("seats", m.participants); f("terms", m.terms);
  f("saved", m.saved); f("mark", m.barrier); f("evaluator", m.evaluator); f("leader", m.leader);
}
void Fields(Is<PhaseSplit> auto& m, auto f) {
  f("loading", m.loading); f("computing", m.computing); f("waiting", m.waiting);
}
void Fields(Is<Meter> auto& m, auto f) { f("id", m.id); f("gpu", m.gpu); f("joules", m.joules); }
void Fields(Is<Energy> auto& m, auto f) { f("joules", m.joules); f("seconds", m.seconds); }
void Fields(Is<Report> auto& m, auto f) {
  f("steps", m.steps); f("samples", m.samples); f("bytes_pushed", m.bytes_pushed);
  f("bytes_pulled", m.bytes_pulled); f("data_seconds", m.seconds.data);
  f("compute_seconds", m.seconds.compute); f("encode_seconds", m.seconds.encode);
  f("wait_seconds", m.seconds.wait); f("done", m.done); f("meters", m.meters);
  f("metered_seconds", m.metered_seconds);
}
void Fields(Is<Totals> auto& m, auto f) {
  f("train_seconds", m.train_seconds); f("steps", m.steps); f("skipped_steps", m.skipped_steps);
  f("bytes_pushed", m.bytes_pushed); f("bytes_pulled", m.bytes_pulled);
  f("max_staleness", m.max_staleness); f("energy", m.energy);
}
void Fields(Is<Progress> auto& m, auto f) {
  f("samples", m.samples); f("end", m.end); f("done", m.done); f("steps", m.steps);
}
void Fields(Is<RecoveryState> auto& m, auto f) {
  f("era", m.generation); f("roster", m.membership); f("position", m.position); f("totals", m.totals);
  f("report", m.report); f("course", m.progress);
}
void Fields(Is<Hello> auto& m, auto f) {
  f("protocol", m.protocol); f("run_id", m.run_id); f("id", m.id); f("from_shard", m.from_shard);
  f("probe", m.probe); f("shard", m.shard); f("settings", m.settings); f("manifest", m.manifest);
  f("name", m.identity.name); f("host", m.identity.host); f("device", m.identity.device);
  f("metrics_address", m.identity.metrics_address); f("version", m.version); f("whole", m.whole);
  f("memory", m.recovery_state);
}
void Fields(Is<RunInfo> auto& m, auto f) {
  f("run_id", m.run_id); f("era", m.generation); f("planned_workers", m.planned_workers);
  f("origin", m.origin); f("checkpoint", m.checkpoint); f("optimizer_steps", m.optimizer_steps);
  f("manifest", m.manifest);
}
void Fields(Is<SubscribeReply> auto& m, auto f) { f("version", m.version); f("download", m.download); }
void Fields(Is<Replay> auto& m, auto f) { f("from", m.from); f("to", m.to); }
void Fields(Is<JoinRequest> auto& m, auto f) {
  f("ticket", m.incarnation); f("terms", m.terms); f("done", m.done); f("slot", m.slot);
  f("step_seconds", m.step_seconds); f("train_seconds", m.train_seconds);
  f("rests", m.idle); f("closed", m.closed);
}
void Fields(Is<ShardState> auto& m, auto f) {
  f("era", m.generation); f("term", m.term); f("stranded", m.unrecoverable); f("mark", m.barrier);
  f("number", m.number); f("optimizer_steps", m.optimizer_steps); f("leaving", m.leaving);
}
void Fields(Is<Lease> auto& m, auto f) {
  f("begin", m.begin); f("count", m.count); f("share", m.share); f("evaluate", m.evaluate);
}
void Fields(Is<Push> auto& m, auto f) {
  f("ticket", m.incarnation); f("step", m.step); f("samples", m.samples); f("skipped", m.skipped);
  f("loss", m.loss); f("staleness", m.staleness); f("seconds", m.seconds); f("share", m.share);
  f("rate", m.rate); f("used", m.used); f("ratio", m.ratio); f("overhead", m.overhead);
}
void Fields(Is<BatchRequest> auto& m, auto f) {
  f("era", m.generation); f("samples", m.samples); f("batch_size", m.batch_size); f("end", m.end);
  f("wanted", m.wanted); f("spent", m.spent);
}
void Fields(Is<BatchGrant> auto& m, auto f) { f("leases", m.leases); f("lent", m.assigned); f("used", m.used); }
void Fields(Is<Checksum> auto& m, auto f) { f("block", m.block); f("value", m.value); }
void Fields(Is<Update> auto& m, auto f) {
  f("number", m.number); f("ticket", m.incarnation); f("acked", m.acked); f("clock", m.clock);
  f("final", m.final); f("checksums", m.checksums); f("leases", m.leases);
  f("position", m.position); f("totals", m.totals); f("course", m.progress); f("ratio", m.ratio);
}
void Fields(Is<Applied> auto& m, auto f) { f("bytes", m.bytes); }
void Fields(Is<Fetch> auto& m, auto f) { f("block", m.block); f("array", m.array); f("tag", m.tag); }
void Fields(Is<FetchLog> auto& m, auto f) { f("since", m.since); }
void Fields(Is<BlockData> auto& m, auto f) { f("block", m.block); f("array", m.array); f("tag", m.tag); }
void Fields(Is<Scores> auto& m, auto f) {
  f("loss", m.test_loss); f("accuracy", m.test_accuracy); f("validation_loss", m.validation_loss);
  f("validation_accuracy", m.validation_accuracy);
}
void Fields(Is<Evaluation> auto& m, auto f) {
  f("position", m.position); Fields(m.scores, f); f("mark", m.barrier);
}
void Fields(Is<Wait> auto& m, auto f) { f("whom", m.whom); f("advancing", m.advancing); }
void Fields(Is<End> auto& m, auto f) { f("kind", m.kind); f("reason", m.reason); }
// clang-format on

}  // namespace weir
