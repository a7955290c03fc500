#include "worker/client/table_client.h"

#include <cstring>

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
      outgoing_(job.cluster.shards) {}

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
    if (cache.bytes() + BytesOf(each) <= kMostRowBytes) cache.Want(each.table, each.ids, nullptr);
  }
  Ask(cache, next_step ? participation_.ClockBefore(purpose_.step + 1) : 0);
}

StatusOr<bool> TableClient::TryRead(const TableIds& wanted, float* out) {
  if (BytesOf(wanted) > kMostRowBytes) return TooManyRows("one look-up has");
  FollowStep();
  if (current_.unanswered() > 0 || !linked()) return false;
  current_.Want(wanted.table, wanted.ids, &slots_);
  if (current_.bytes() > kMostRowBytes) {
    current_.Clear();
    current_.Want(wanted.table, wanted.ids, &slots_);
  }
  Ask(current_, 0);
  if (current_.unanswered() > 0) return false;
  current_.Read(wanted.table, slots_, out);
  return true;
}

Status TableClient::OnReply(const RowReply& reply) {
  WEIR_TRY(current_.OnReply(reply));
  return next_.OnReply(reply);
}

void TableClient::SumByShard(uint32_t table, std::span<const LookUpGradient> gradients) {
  const size_t width = specs_[table].width;
  bool used = false;
  for (const auto& [rows, values, rate] : gradients) {
    if (rows.table != table) continue;
    if (!std::exchange(used, true)) {
      places_.clear();
      places_.reserve(rows.ids.size());
      for (Outgoing& each : outgoing_) each.parts.push_back({table, 0, rate});
    }
    for (size_t i = 0; i < rows.ids.size(); ++i) {
      const float* gradient = values + i * width;
      const auto [entry, is_new] = places_.try_emplace(rows.ids[i]);
      auto& [shard, offset] = entry->second;
      if (is_new) {
        shard = ShardOfId(rows.ids[i], outgoing_.size());
        Outgoing& out = outgoing_[shard];
        offset = out.values.size();
        ++out.parts.back().count;
        out.ids.push_back(rows.ids[i]);
        out.values.insert(out.values.end(), gradient, gradient + width);
      } else {
        float* __restrict sum = &outgoing_[shard].values[offset];
        for (size_t k = 0; k < width; ++k) sum[k] += gradient[k];
      }
    }
  }
}

StatusOr<std::vector<RowGradients>> TableClient::Encode(std::span<const LookUpGradient> gradients) {
  std::vector<RowGradients> messages;
  if (gradients.empty()) return messages;
  for (Outgoing& each : outgoing_) each.parts.clear(), each.ids.clear(), each.values.clear();
  for (uint32_t table = 0; table < specs_.size(); ++table) {
    SumByShard(table, gradients);
    size_t bytes = 0;
    for (const Outgoing& each : outgoing_)
      bytes += each.ids.size() * sizeof(int64_t) + each.values.size() * sizeof(float);
    if (bytes > kMostRowBytes) return TooManyRows("one step trains");
  }
  const bool bf16 = job_.tables.bf16;
  for (const auto& [parts, ids, values] : outgoing_) {
    if (!AllFinite({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}))
      return absl::OutOfRangeError("a gradient is not finite");
    const size_t id_bytes = ids.size() * sizeof(int64_t);
    std::string payload(id_bytes + values.size() * BytesPerValue(bf16), '\0');
    std::copy_n(reinterpret_cast<const char*>(ids.data()), id_bytes, payload.data());
    PackValues(values, bf16, payload.data() + id_bytes);
    messages.push_back({.bf16 = bf16, .parts = parts, .payload = MakePayload(std::move(payload))});
  }
  return messages;
}

}  // namespace weir
