#pragma once

#include <functional>

#include "worker/client/job_connection.h"

namespace weir {

// Turns a step's deltas into messages for each shard. In sync mode, the deltas of a large model
// leave in pieces while the later blocks are still being selected.
class PushWriter {
 public:
  // All arguments must outlive the writer. Messages go to the outbox.
  PushWriter(const Job& job, Replica& replica, const JobConnection& connection, Outbox& outbox);
  PushWriter(const PushWriter&) = delete;

  // `flush` is called during a step whenever a message is in the outbox, and should send it.
  void set_flush(std::function<void()> flush) { flush_ = std::move(flush); }
  // Leaves the encoding of pushes to the transport, which must be a BackgroundCoder.
  void DeferEncoding() { defers_ = true; }
  // Cuts every push into this many parts, whatever its size, where pieces are allowed at all.
  void set_parts(size_t parts) { fixed_parts_ = parts; }

  // Call before the step is compressed, and compress it with the result. `header` has the fields
  // that the step's pieces share.
  EarlyParts Begin(const Piece& header);
  // Sends the push with the deltas that no piece has taken. `deltas` is null for an empty push.
  void Finish(Push push, const DecodedDeltas& deltas);
  // Call after Begin. `rows` has one message for each shard, or none.
  void SendRows(std::vector<RowGradients> rows, float share);

 private:
  size_t ChooseParts() const;
  void SendPieces(std::span<const Delta> ready);
  void Send(int shard, Message message);
  bool Pipelines(int shard) const { return connection_.subscription(shard).supports(kPipeline); }

  const Job& job_;
  BlockStore& store_;
  Device& device_;
  const JobConnection& connection_;
  Outbox& outbox_;
  std::function<void()> flush_;
  bool defers_ = false;
  std::optional<size_t> fixed_parts_;
  std::vector<Version> forwarded_;  // by shard, of the last membership sent to it

  // These describe the present step.
  Piece header_;
  std::vector<size_t> ends_;
  std::vector<size_t> sent_;  // by shard, the number of its blocks that pieces have covered
};

}  // namespace weir
