#include "common/rpc/control.h"

#include "common/base/cause.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/params/model_file.h"
#include "common/rpc/channel.h"
#include "common/rpc/tls/diagnosis.h"
#include "common/rpc/wire.h"
#include "proto/weir.grpc.pb.h"

namespace weir {
namespace {

// Stop and Snapshot wait this long because saving a large checkpoint can be slow. The coordinator
// gives up sooner if the checkpoint makes no progress.
constexpr double kStopSeconds = 3600;

class GrpcControl final : public Control {
 public:
  GrpcControl(const Job& job, const Address& server, const std::shared_ptr<grpc::Channel>& channel)
      : security_(job.security),
        address_(server),
        server_(server.ToString()),
        seconds_(std::max(job.cluster.step_timeout_seconds, job.cluster.worker_timeout_seconds)),
        answer_seconds_(job.cluster.worker_timeout_seconds),
        stub_(v1::Shard::NewStub(channel)) {}

  StatusOr<JobStatus> GetStatus(double seconds) override {
    WEIR_ASSIGN(const auto reply, Call(&v1::Shard::Stub::GetStatus, v1::StatusRequest(), seconds));
    return ParseJobStatus(reply.json());
  }

  StatusOr<Description> Describe() override {
    WEIR_ASSIGN(const auto reply,
                Call(&v1::Shard::Stub::Describe, v1::DescribeRequest(), seconds_));
    return Read(reply);
  }

  StatusOr<Weights> GetBlock(uint64_t run_id, size_t block,
                             const std::string& checkpoint) override {
    v1::BlockRequest request;
    request.set_run_id(run_id);
    request.set_block(block);
    request.set_checkpoint(checkpoint);
    WEIR_ASSIGN(auto reply, Call(&v1::Shard::Stub::GetBlock, request, seconds_));
    const v1::Version& version = reply.version();
    return Weights{{version.era(), version.term(), version.number()},
                   std::move(*reply.mutable_weights())};
  }

  StatusOr<std::string> Snapshot() override {
    WEIR_ASSIGN(const auto reply,
                Call(&v1::Shard::Stub::Snapshot, v1::SnapshotRequest(), kStopSeconds));
    return reply.checkpoint();
  }

  StatusOr<JobStatus> Stop(const std::string& reason) override {
    // A short call goes first, so that an unresponsive server is noticed without the long deadline.
    WEIR_TRY(GetStatus(answer_seconds_).status());
    v1::StopRequest request;
    request.set_reason(AsUtf8(reason));
    WEIR_ASSIGN(const auto reply, Call(&v1::Shard::Stub::Stop, request, kStopSeconds));
    return ParseJobStatus(reply.json());
  }

 private:
  template <typename Request, typename Reply>
  StatusOr<Reply> Call(grpc::Status (v1::Shard::Stub::*method)(grpc::ClientContext*, const Request&,
                                                               Reply*),
                       const Request& request, double seconds) {
    grpc::ClientContext context;
    context.set_deadline(DeadlineIn(seconds));
    Reply reply;
    const grpc::Status status = (*stub_.*method)(&context, request, &reply);
    switch (status.error_code()) {
      case grpc::StatusCode::OK:
        return reply;
      case grpc::StatusCode::UNAVAILABLE:
        if (const std::optional<std::string> cause = DiagnoseSecurity(security_, address_))
          return Invalid("the server at {} cannot be called: {}", server_, *cause);
        return Failed("no server answers at {}", server_);
      case grpc::StatusCode::DEADLINE_EXCEEDED:
        return Failed("the server at {} did not answer within {}", server_, HumanSeconds(seconds));
      default:
        return WithCause(Cause::kServerError,
                         Failed("the server at {} says: {}", server_, status.error_message()));
    }
  }

  SecuritySpec security_;
  Address address_;
  std::string server_;
  double seconds_;
  double answer_seconds_;
  std::unique_ptr<v1::Shard::Stub> stub_;
};

}  // namespace

StatusOr<std::unique_ptr<Control>> Control::Open(const Job& job, const Address& server) {
  WEIR_ASSIGN(const auto channel, OpenChannel(job, server));
  return std::make_unique<GrpcControl>(job, server, channel);
}

Status GatherModel(const Job& job, const Description& description, const std::string& path,
                   const std::function<StatusOr<Payload>(size_t block)>& read_own,
                   const std::function<void()>& on_block) {
  std::vector<std::unique_ptr<Control>> shards;
  for (const Address& server : description.servers) {
    WEIR_ASSIGN(shards.emplace_back(), Control::Open(job, server));
  }
  std::map<int, Version> versions;  // by shard
  bool changed = false;
  const auto read = [&](size_t id, const Block& block) -> StatusOr<std::string> {
    if (on_block) on_block();
    if (!read_own || block.shard != description.shard) {
      WEIR_ASSIGN(Control::Weights weights,
                  shards[block.shard]->GetBlock(description.run_id, id, ""));
      changed |= versions.emplace(block.shard, weights.version).first->second != weights.version;
      return std::move(weights.bytes);
    }
    WEIR_ASSIGN(const Payload data, read_own(id));
    return *data;
  };
  WEIR_TRY(WriteModelFile(path, description.manifest, static_cast<int>(shards.size()), read));
  if (changed)
    LogWarning("the job trained meanwhile, so the blocks of {} are of several steps", path);
  return OkStatus();
}

Status ExportModel(const Job& job, const Description& description, const std::string& path) {
  WEIR_ASSIGN(const std::unique_ptr<Control> first, Control::Open(job, description.servers[0]));
  const StatusOr<std::string> checkpoint = first->Snapshot();
  if (!checkpoint.ok()) LogWarning("the job took no checkpoint: {}", Reason(checkpoint.status()));
  if (checkpoint.value_or("").empty()) return GatherModel(job, description, path);
  return WriteModelFile(path, description.manifest, 1,
                        [&](size_t id, const Block& /*block*/) -> StatusOr<std::string> {
                          WEIR_ASSIGN(Control::Weights weights,
                                      first->GetBlock(description.run_id, id, *checkpoint));
                          return std::move(weights.bytes);
                        });
}

}  // namespace weir
