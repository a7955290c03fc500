#include "worker/client/table_client.h"

#include <absl/cleanup/cleanup.h>

namespace weir {
namespace {

Status TooManyRows(const char* what) {
  return Invalid("{} more than {} of ids and rows; use smaller batches", what,
                 HumanBytes(kMostRowBytes));
}

}  // namespace

TableClient::TableClient(const Job& job, std::vector<TableSpec> tables,
                         const JobConnection& connection, const Participation& participation,
                         Outbox& outbox)
    : job_(job),
      specs_(std::move(tables)),
      connection_(connection),
      participation_(participation),
      outbox_(outbox),
      current_(specs_),
      next_(specs_),
      sums_(specs_) {}

bool TableClient::linked() const {
  return std::ranges::all_of(connection_.subscriptions(), &Subscription::subscribed);
}

// A worker that is not a participant has the step 0, so its rows are dropped when it becomes one.
void TableClient::FollowStep() {
  const Purpose now{participation_.incarnation(),
                    participation_.admitted() ? participation_.step() + 1 : 0};
  const Purpose before = std::exchange(purpose_, now);
  if (now == before) return;
  current_.Clear();
  if (now == Purpose{before.incarnation, before.step + 1}) std::swap(current_, next_);
  next_.Clear();
}

void TableClient::ForgetRows() {
  current_.Clear();
  next_.Clear();
}

size_t TableClient::BytesOf(const TableIds& wanted) const {
  return wanted.ids.size() * (sizeof(int64_t) + specs_.at(wanted.table).width * sizeof(float));
}

void TableClient::Ask(RowCache& cache, int64_t clock) {
  RowRequest header{last_tag_, purpose_.incarnation, clock, job_.tables.bf16};
  cache.Ask(header, job_.cluster.shards, outbox_);
  last_tag_ = header.tag;
}

// A shard holds a request back only for a worker that it knows to be a participant, and MayStep
// shows that all do.
void TableClient::Prefetch(std::span<const TableIds> wanted, bool next_step) {
  FollowStep();
  RowCache& cache = next_step ? next_ : current_;
  if (!linked() || (next_step && !participation_.MayStep()) ||
      cache.unanswered() >= kMostRowRequests)
    return;
  for (const TableIds& each : wanted) {
    if (cache.bytes() + BytesOf(each) <= kMostRowBytes) cache.Want(each.table, each.ids);
  }
  Ask(cache, next_step ? participation_.ClockBefore(purpose_.step + 1) : 0);
}

StatusOr<bool> TableClient::TryRead(const IdsAndRows& wanted) {
  if (BytesOf(wanted) > kMostRowBytes) return TooManyRows("one look-up has");
  FollowStep();
  if (current_.unanswered() > 0 || !linked()) return false;
  std::span<const uint32_t> slots = current_.Want(wanted.table, wanted.ids);
  if (current_.bytes() > kMostRowBytes) {
    current_.Clear();
    slots = current_.Want(wanted.table, wanted.ids);
  }
  Ask(current_, 0);
  if (current_.unanswered() > 0) return false;
  current_.Read(wanted.table, slots, wanted.values, wanted.stride);
  return true;
}

Status TableClient::OnReply(const RowReply& reply) {
  WEIR_TRY(current_.OnReply(reply));
  return next_.OnReply(reply);
}

StatusOr<std::vector<RowGradients>> TableClient::TakeGradients(std::span<const float> rates) {
  Require(rates.size() == specs_.size(), "each table has a learning rate");
  const absl::Cleanup drop = [this] { sums_.Clear(); };
  if (sums_.bytes() > kMostRowBytes) return TooManyRows("one step trains");
  if (!sums_.finite()) return absl::OutOfRangeError("a gradient is not finite");
  return sums_.Encode(rates, job_.cluster.shards, job_.tables.bf16);
}

}  // namespace weir
