#include "common/rpc/grpc_transport.h"

#include "common/base/log.h"
#include "common/params/blocks/layout.h"
#include "common/rpc/channel.h"
#include "common/rpc/link.h"
#include "common/rpc/tls/diagnosis.h"
#include "proto/weir.grpc.pb.h"

namespace weir {
namespace {

constexpr double kMonitorSeconds = 0.1;
constexpr double kDiagnoseSeconds = 0.5;
constexpr double kCutSeconds = 10;  // gRPC finishes a cancelled call without the peer's help
constexpr size_t kMaxLinks = 4096;
constexpr size_t kMaxTasks = 256;
// The protocol's limits on unacknowledged messages keep a correct peer far below this many.
constexpr size_t kMaxInbox = size_t{1} << 20;

template <typename T>
std::optional<T> PopFront(std::deque<T>& queue) {
  if (queue.empty()) return std::nullopt;
  std::optional<T> front = std::move(queue.front());
  queue.pop_front();
  return front;
}

// The client's end of a stream to a shard.
class DialledLink final : public ReactorLink<grpc::ClientBidiReactor<v1::Frame, v1::Frame>> {
 public:
  DialledLink(GrpcTransport& transport, PeerId peer, const std::shared_ptr<grpc::Channel>& channel)
      : ReactorLink(transport, peer, /*dialled=*/true), stub_(v1::Shard::NewStub(channel)) {}

  void Start() {
    context_.set_wait_for_ready(true);
    stub_->async()->Exchange(&context_, this);
    // Writes are also started outside gRPC's callbacks, so the call needs a hold until EndWrites.
    AddHold();
    Open();
    StartCall();
  }

 private:
  void EndWrites() override {
    StartWritesDone();
    RemoveHold();
  }
  void Cancel() override { context_.TryCancel(); }
  void OnDone(const grpc::Status& status) override {
    const bool foreign = status.error_code() == grpc::StatusCode::UNIMPLEMENTED;
    Done(foreign ? "what answers there is not a Weir server" : "the connection closed");
  }

  std::unique_ptr<v1::Shard::Stub> stub_;
  grpc::ClientContext context_;
};

}  // namespace

GrpcTransport::GrpcTransport(const Job& job, std::optional<double> stuck_seconds)
    : job_(job),
      monitor_([=, this] { MonitorLinks(stuck_seconds); }),
      diagnoser_([this] { Diagnose(); }) {}

// NOLINTNEXTLINE(bugprone-exception-escape): std::visit throws only for a valueless variant
GrpcTransport::~GrpcTransport() {
  Close(0);
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
  }
  monitor_.join();
  diagnoser_.join();
}

// Each link gets its own channel, so that it resolves the name and connects again. An old
// connection may lead to a process that is frozen or has exited.
void GrpcTransport::Dial(PeerId shard) {
  const StatusOr<std::shared_ptr<grpc::Channel>> channel =
      OpenChannel(job_, job_.cluster.RouteTo(ShardCalledBy(shard)));
  if (!channel.ok()) {  // the credentials have become unreadable since the process started
    if (std::exchange(dial_failure_, Reason(channel.status())) != Reason(channel.status()))
      LogWarning("cannot call a shard: {}", dial_failure_);
    Deliver({shard, Lost{dial_failure_}});
    return;
  }
  const auto link = std::make_shared<DialledLink>(*this, shard, *channel);
  std::erase_if(dialled_, [](const std::shared_ptr<Link>& old) { return old.use_count() == 1; });
  dialled_.push_back(link);
  {
    const absl::MutexLock lock(&mutex_);
    if (closed_) return;
    links_.emplace(shard, link);
  }
  link->Start();
}

bool GrpcTransport::Accept(const std::function<std::shared_ptr<Link>(PeerId)>& make) {
  const absl::MutexLock lock(&mutex_);
  if (closed_ || links_.size() >= kMaxLinks) return false;
  const PeerId peer = next_caller_++;
  links_.emplace(peer, make(peer));
  return true;
}

void GrpcTransport::AllowPayloads(const Manifest& manifest) {
  constexpr size_t kMaxBlockHeaderBytes = 8;
  payload_limit_ = manifest.parameters() * sizeof(float) +
                   CutIntoBlocks(manifest, 1).size() * kMaxBlockHeaderBytes;
  if (HasTables(manifest.metadata))
    payload_limit_ = std::max<size_t>(payload_limit_, kMostRowBytes);
}

void GrpcTransport::Send(Envelope envelope) {
  if (std::holds_alternative<Hello>(envelope.message)) Dial(envelope.peer);
  const std::shared_ptr<Link> link = Find(envelope.peer);
  if (!link) return;
  const auto* cut = std::get_if<Lost>(&envelope.message);
  cut != nullptr ? link->Cut(cut->reason) : link->Send(std::move(envelope.message));
}

std::optional<Envelope> GrpcTransport::Receive(double seconds) {
  StillWorking();
  absl::ReleasableMutexLock lock(&mutex_);
  const auto has_work = [this] {
    mutex_.AssertHeld();
    return !inbox_.empty() || !tasks_.empty();
  };
  if (seconds > 0) mutex_.AwaitWithTimeout(absl::Condition(&has_work), absl::Seconds(seconds));
  // Take at most one message and one task, so that neither queries nor training starves the other.
  std::optional<Envelope> envelope = PopFront(inbox_);
  const std::optional<std::function<void(bool)>> task = PopFront(tasks_);
  lock.Release();
  if (task) (*task)(true);
  return envelope;
}

void GrpcTransport::Post(std::function<void(bool)> task) {
  absl::ReleasableMutexLock lock(&mutex_);
  if (!closed_ && tasks_.size() < kMaxTasks) return tasks_.push_back(std::move(task));
  lock.Release();
  task(false);
}

void GrpcTransport::Close(double seconds) {
  absl::ReleasableMutexLock lock(&mutex_);
  closed_ = true;
  const std::deque<std::function<void(bool)>> tasks = std::exchange(tasks_, {});
  lock.Release();
  for (const auto& task : tasks) task(false);

  for (const std::shared_ptr<Link>& link : Links()) link->reached() ? link->Close() : link->Cut("");
  if (AwaitNoLinks(seconds)) return;
  for (const std::shared_ptr<Link>& link : Links()) link->Cut("");
  Require(AwaitNoLinks(kCutSeconds), "cancelled streams end");
}

bool GrpcTransport::AwaitNoLinks(double seconds) {
  const absl::MutexLock lock(&mutex_);
  const auto none = [this] {
    mutex_.AssertHeld();
    return links_.empty();
  };
  return mutex_.AwaitWithTimeout(absl::Condition(&none), absl::Seconds(seconds));
}

bool GrpcTransport::Deliver(Envelope envelope) {
  const absl::MutexLock lock(&mutex_);
  if (inbox_.size() >= kMaxInbox && !std::holds_alternative<Lost>(envelope.message)) return false;
  if (!closed_) inbox_.push_back(std::move(envelope));
  return true;
}

void GrpcTransport::Forget(const Link* link) {
  const absl::MutexLock lock(&mutex_);
  std::erase_if(links_, [=](const auto& entry) { return entry.second.get() == link; });
}

std::shared_ptr<Link> GrpcTransport::Find(PeerId peer) {
  const absl::MutexLock lock(&mutex_);
  const auto [first, end] = links_.equal_range(peer);
  return first == end ? nullptr : std::prev(end)->second;
}

std::vector<std::shared_ptr<Link>> GrpcTransport::Links() {
  const absl::MutexLock lock(&mutex_);
  std::vector<std::shared_ptr<Link>> links;
  for (const auto& [peer, link] : links_) links.push_back(link);
  return links;
}

bool GrpcTransport::SleepUnlessStopping(double seconds) {
  const absl::MutexLock lock(&mutex_);
  return !mutex_.AwaitWithTimeout(absl::Condition(&stopping_), absl::Seconds(seconds));
}

void GrpcTransport::Diagnose() {
  while (SleepUnlessStopping(kDiagnoseSeconds)) {
    for (const std::shared_ptr<Link>& link : Links()) {
      if (link->reached()) continue;
      const std::optional<std::string> cause =
          DiagnoseSecurity(job_.security, job_.cluster.RouteTo(ShardCalledBy(link->peer())),
                           [&] { return link->reached() || !SleepUnlessStopping(0); });
      if (cause && !link->reached()) link->Refuse(*cause);
    }
  }
}

void GrpcTransport::MonitorLinks(std::optional<double> stuck_seconds) {
  WaitTimer owner_away;
  while (SleepUnlessStopping(kMonitorSeconds)) {
    if (owner_seen_.exchange(false)) owner_away.Reset();
    if (stuck_seconds && owner_away.Advance(Now()) > *stuck_seconds) continue;
    for (const std::shared_ptr<Link>& link : Links())
      link->CheckLiveness(Now(), job_.cluster.worker_timeout_seconds);
  }
}

}  // namespace weir
