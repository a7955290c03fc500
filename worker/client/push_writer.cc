#include "worker/client/push_writer.h"

#include "common/params/blocks/pieces.h"

namespace weir {

PushWriter::PushWriter(const Job& job, Replica& replica, const JobConnection& connection,
                       Outbox& outbox)
    : job_(job),
      store_(replica.store()),
      device_(replica.device()),
      connection_(connection),
      outbox_(outbox),
      forwarded_(job.cluster.shards) {}

size_t PushWriter::ChooseParts() const {
  if (!AllowsPieces(job_)) return 1;
  const PushSize push{static_cast<size_t>(connection_.manifest().parameters()),
                      store_.blocks().size(), store_.most_encoded_bytes()};
  return fixed_parts_.value_or(PartsPerPush(push, job_.cluster.shards,
                                            connection_.job_state().membership.participants.size(),
                                            device_.threads()));
}

EarlyParts PushWriter::Begin(const Piece& header) {
  header_ = header;
  sent_.assign(job_.cluster.shards, 0);
  ends_ = CutEvenly(store_.blocks(), ChooseParts());
  return {ends_, [this](std::span<const Delta> ready) { SendPieces(ready); }};
}

void PushWriter::SendRows(std::vector<RowGradients> rows, float share) {
  for (int shard = 0; RowGradients & each : rows) {
    each.incarnation = header_.incarnation;
    each.step = header_.step;
    each.share = share;
    Send(shard++, std::move(each));
  }
}

void PushWriter::SendPieces(std::span<const Delta> ready) {
  for (int shard = 0; shard < job_.cluster.shards; ++shard) {
    const BlockRange blocks = store_.blocks_of(shard);
    const size_t end = blocks.EndOfPiece(ready.size());
    if (end == sent_[shard] || !Pipelines(shard)) continue;
    Piece piece = header_;
    piece.first = std::exchange(sent_[shard], end);
    piece.payload = MakePayload(
        Encode(ready, blocks.First(end).After(piece.first), SparseForm::kSplit, &device_));
    Send(shard, std::move(piece));
  }
}

// The other shards must know of every participant in this step before they aggregate any of it, so
// a new membership goes ahead of the push and its pieces.
void PushWriter::Send(int shard, Message message) {
  const Membership& membership = connection_.job_state().membership;
  if (shard != 0 && std::exchange(forwarded_[shard], membership.version) != membership.version)
    outbox_.Send(shard, membership);
  outbox_.Send(shard, std::move(message));
  if (flush_) flush_();
}

void PushWriter::Finish(Push push, const DecodedDeltas& deltas) {
  push.incarnation = header_.incarnation;
  push.step = header_.step;
  push.job_step = header_.job_step;
  for (int shard = 0; shard < job_.cluster.shards; ++shard) {
    Push own = push;
    if (deltas && defers_ && Pipelines(shard)) {
      own.deltas = deltas;
    } else if (deltas) {
      const SparseForm form = Pipelines(shard) ? SparseForm::kSplit : SparseForm::kInterleaved;
      own.payload =
          MakePayload(Encode(*deltas, store_.blocks_of(shard).After(sent_[shard]), form, &device_));
    }
    Send(shard, std::move(own));
    // Only the coordinator reads these.
    push.seconds = push.overhead = push.waited = 0;
    push.used.clear();
    push.notes.reset();
    push.refusal.clear();
  }
}

}  // namespace weir
