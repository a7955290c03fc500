#include "common/rpc/listener.h"

#include <grpcpp/server.h>

#include "common/rpc/channel.h"
#include "common/rpc/link.h"
#include "proto/weir.grpc.pb.h"

namespace weir {
namespace {

using StreamReactor = grpc::ServerBidiReactor<v1::Frame, v1::Frame>;

constexpr double kShutdownSeconds = 1;

grpc::Status Closing() { return {grpc::StatusCode::UNAVAILABLE, "the server is busy or closing"}; }

grpc::Status ToGrpc(const Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), Reason(status)};
}

// The server's end of a stream.
class AcceptedLink final : public ReactorLink<StreamReactor> {
 public:
  AcceptedLink(GrpcTransport& transport, PeerId peer, grpc::CallbackServerContext* context)
      : ReactorLink(transport, peer, /*dialled=*/false), context_(context) {}
  using Link::Open;

 private:
  void EndWrites() override { Finish(grpc::Status::OK); }
  void Cancel() override { context_->TryCancel(); }
  void OnDone() override { Done("the connection closed"); }

  grpc::CallbackServerContext* context_;
};

// Ends a stream that the transport did not accept.
class RejectedStream final : public StreamReactor {
 public:
  RejectedStream() { Finish(Closing()); }
  void OnDone() override { delete this; }
};

class GrpcListener final : public Listener, private v1::Shard::CallbackService {
 public:
  GrpcListener(GrpcTransport& transport, Queries& queries)
      : transport_(transport), queries_(queries) {}

  // NOLINTNEXTLINE(bugprone-exception-escape): std::visit throws only for a valueless variant
  ~GrpcListener() override {
    transport_.Close(0);
    if (server_) server_->Shutdown(DeadlineIn(kShutdownSeconds));
  }

  Status Listen(const Job& job, const Address& address) {
    grpc::ServerBuilder builder;
    int port = 0;
    WEIR_TRY(ConfigureServer(job, address, builder, &port));
    // Binding the port here first gives a useful message. gRPC does not say why it cannot bind.
    WEIR_TRY(ReservePort(address).status());
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    return server_ && port != 0 ? OkStatus() : Invalid("cannot listen on {}", address.ToString());
  }

 private:
  StreamReactor* Exchange(grpc::CallbackServerContext* context) override {
    std::shared_ptr<AcceptedLink> link;
    const bool accepted = transport_.Accept([&](PeerId peer) {
      return link = std::make_shared<AcceptedLink>(transport_, peer, context);
    });
    if (!accepted) return new RejectedStream;
    link->Open();
    return link.get();
  }

  grpc::ServerUnaryReactor* GetStatus(grpc::CallbackServerContext* context,
                                      const v1::StatusRequest* /*request*/,
                                      v1::StatusReply* reply) override {
    return Answer(context, [this, reply] {
      reply->set_json(ToJson(queries_.GetStatus()));
      return OkStatus();
    });
  }

  grpc::ServerUnaryReactor* Describe(grpc::CallbackServerContext* context,
                                     const v1::DescribeRequest* /*request*/,
                                     v1::Description* reply) override {
    return Answer(context, [this, reply]() -> Status {
      WEIR_ASSIGN(const Description description, queries_.Describe());
      Write(description, *reply);
      return OkStatus();
    });
  }

  grpc::ServerUnaryReactor* GetBlock(grpc::CallbackServerContext* context,
                                     const v1::BlockRequest* request,
                                     v1::BlockReply* reply) override {
    return Answer(context, [this, request, reply]() -> Status {
      WEIR_ASSIGN(const Queries::Weights data,
                  request->checkpoint().empty()
                      ? queries_.GetBlock(request->run_id(), request->block())
                      : queries_.GetSavedBlock(request->checkpoint(), request->block()));
      Write(data.version, *reply->mutable_version());
      reply->set_weights(*data.bytes);
      return OkStatus();
    });
  }

  grpc::ServerUnaryReactor* Snapshot(grpc::CallbackServerContext* context,
                                     const v1::SnapshotRequest* /*request*/,
                                     v1::SnapshotReply* reply) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    transport_.Post([=, this](bool running) {
      if (!running) return reactor->Finish(Closing());
      queries_.Snapshot([=](const StatusOr<std::string>& checkpoint) {
        reply->set_checkpoint(checkpoint.value_or(""));
        reactor->Finish(ToGrpc(checkpoint.status()));
      });
    });
    return reactor;
  }

  grpc::ServerUnaryReactor* Stop(grpc::CallbackServerContext* context,
                                 const v1::StopRequest* request, v1::StatusReply* reply) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    transport_.Post([=, this](bool running) {
      if (!running) return reactor->Finish(Closing());
      queries_.Stop(request->reason(), [=](const StatusOr<JobStatus>& summary) {
        if (summary.ok()) reply->set_json(ToJson(*summary));
        reactor->Finish(ToGrpc(summary.status()));
      });
    });
    return reactor;
  }

  // Has the transport's owner thread run `fill`, and then finishes the call. gRPC keeps the request
  // and the reply alive until Finish.
  grpc::ServerUnaryReactor* Answer(grpc::CallbackServerContext* context,
                                   std::function<Status()> fill) {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    transport_.Post([reactor, fill = std::move(fill)](bool running) {
      if (!running) return reactor->Finish(Closing());
      reactor->Finish(ToGrpc(fill()));
    });
    return reactor;
  }

  GrpcTransport& transport_;
  Queries& queries_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

StatusOr<std::unique_ptr<Listener>> Listener::Start(const Job& job, const Address& address,
                                                    GrpcTransport& transport, Queries& queries) {
  auto listener = std::make_unique<GrpcListener>(transport, queries);
  WEIR_TRY(listener->Listen(job, address));
  return listener;
}

}  // namespace weir
