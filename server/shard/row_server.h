#pragma once

#include <list>
#include <map>

#include "server/shard/consistency_gate.h"
#include "server/tables/shard_tables.h"

namespace weir {

// Serves a shard's rows to the workers. It answers their look-ups, and holds the gradients of each
// step until the ConsistencyGate lets that step's push through.
class RowServer {
 public:
  // All three references must outlive the server.
  RowServer(const Job& job, ShardTables& tables, Outbox& outbox)
      : most_window_(job.consistency.most_window()), tables_(tables), outbox_(outbox) {}

  // Both fail if the worker has broken the protocol.
  Status OnRequest(PeerId peer, uint64_t worker, const RowRequest& request,
                   const ConsistencyGate& gate);
  Status OnGradients(uint64_t worker, const RowGradients& gradients, const ConsistencyGate& gate);
  // Call when the gate's participants have changed.
  void ForgetFormerParticipants(const ConsistencyGate& gate);

  // Makes the gradients of this push count towards the next Step.
  void Take(uint64_t worker, const Push& push);
  // Runs the optimizer on the gradients that were taken, if there are any.
  Status Step();
  // Answers the requests whose clock has been reached.
  void AnswerDue(const ConsistencyGate& gate);

  // No push may be acknowledged, and none taken, unless the rows' copy has every change.
  bool settled() const { return tables_.settled(); }

  void BeginSnapshot();
  void DropSnapshot() { snapshot_.reset(); }
  std::optional<RowData> ReadSnapshot(const RowFetch& fetch);

 private:
  struct Waiting {
    PeerId peer;
    uint64_t worker;
    RowRequest request;
  };

  int64_t most_window_;
  ShardTables& tables_;
  Outbox& outbox_;
  std::list<Waiting> waiting_;
  std::map<uint64_t, size_t> waiting_by_worker_;
  std::map<uint64_t, std::map<int64_t, PushedRows>> arrived_;  // by worker and step
  std::vector<PushedRows> taken_;
  std::optional<RowScan> snapshot_;
};

}  // namespace weir
