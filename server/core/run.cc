#include "server/core/run.h"

namespace weir {

Run::Run(const Job& job, Welcome welcome, Shard shard, bool coordinator)
    : welcome_(std::move(welcome)),
      batch_size_(job.training.batch_size),
      version_{.term = welcome_.term},
      shard_(std::move(shard)),
      pacer_(job.consistency, welcome_.roster.workers.size()),
      ledger_(job, *welcome_.manifest, welcome_.roster.workers.size()) {
  if (coordinator) dealer_.emplace(job, *welcome_.manifest);
  first_grants_ = Deal();
}

std::vector<Grant> Run::Deal() {
  return dealer_ ? dealer_->Deal(pacer_.acked()) : std::vector<Grant>(pacer_.acked().size());
}

Welcome Run::Admit(size_t slot, const Identity& identity) {
  ledger_.Introduce(slot, identity);
  return {.run_id = welcome_.run_id,
          .term = welcome_.term,
          .roster = welcome_.roster,
          .planned_workers = welcome_.planned_workers,
          .grant = first_grants_[slot]};
}

Status Run::Handle(size_t slot, const Message& message, double now) {
  if (const auto* push = std::get_if<Push>(&message)) {
    if (push->term != version_.term) return Failed("it pushed in term {}", push->term);
    if (push->samples < 0 || push->samples > batch_size_) {
      return Failed("it pushed {} samples", push->samples);
    }
    WEIR_ASSIGN(const bool fresh, pacer_.Accept(slot, *push));
    if (fresh) ledger_.Record(slot, *push, now);
  } else if (std::holds_alternative<Idle>(message)) {
    pacer_.MarkIdle(slot);
  } else if (const auto* applied = std::get_if<Applied>(&message)) {
    pacer_.MarkApplied(slot, applied->number);
  } else if (const auto* resend = std::get_if<Resend>(&message)) {
    WEIR_ASSIGN(BlockData block, ReadBlock(resend->block));
    outbox_.push_back({slot, std::move(block)});
  } else if (const auto* report = std::get_if<Report>(&message)) {
    ledger_.Record(slot, *report, now);
  } else if (const auto* evaluation = std::get_if<Evaluation>(&message)) {
    ledger_.Record(*evaluation);
  } else {
    return Failed("it sent a message that a worker may not send now");
  }
  return OkStatus();
}

Status Run::Advance() {
  while (const std::optional<Pacer::Turn> turn = pacer_.NextToFold()) {
    if (const Status folded = shard_.Fold(turn->push); !folded.ok()) {
      return Within(fmt::format("bad push from worker {}", ledger_.name(turn->slot)), folded);
    }
  }
  return pacer_.UpdateDue() ? Publish() : OkStatus();
}

Status Run::Publish() {
  Update update{.version = version_};
  WEIR_ASSIGN(update.payload, shard_.Release());
  pacer_.Publish(update);
  version_ = update.version;
  update.checksums = shard_.ChecksumsFor(update);
  std::vector<Grant> grants = Deal();
  for (size_t slot = 0; slot < grants.size(); ++slot) {
    update.grant = std::move(grants[slot]);
    outbox_.push_back({slot, update});
  }
  return OkStatus();
}

StatusOr<BlockData> Run::ReadBlock(size_t id) {
  WEIR_ASSIGN(Payload weights, shard_.ReadBlock(id));
  return BlockData{id, version_, std::move(weights)};
}

}  // namespace weir
