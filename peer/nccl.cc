#include "peer/nccl.h"

#include <dlfcn.h>

#include <array>

namespace weir {
namespace {

// These declarations match nccl.h of version 2.10 and later.
struct NcclId {
  std::array<char, 128> bytes;
};
constexpr int kSum = 0;
constexpr int kFloat32 = 7;
constexpr int kBfloat16 = 9;

template <typename Function>
bool Bind(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

// Every rank calls this. Returns rank 0's `data` if `readiness` is OK on all ranks, and otherwise
// Unavailable.
StatusOr<std::string> Agree(ProcessGroup& group, const Status& readiness, std::string data = "") {
  MessageBatch own = {BlockData{.payload = MakePayload(std::move(data))}};
  if (!readiness.ok()) own.emplace_back(End{End::Kind::kUnfit, Reason(readiness)});
  WEIR_ASSIGN(const std::vector<MessageBatch> all, group.AllGather(own));
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (const End* end = Find<End>(all[rank]))
      return absl::UnavailableError(fmt::format("rank {}: {}", rank, end->reason));
  }
  return std::string(Bytes(std::get<BlockData>(all[0].at(0)).payload));
}

}  // namespace

struct Nccl::Library {
  int (*get_unique_id)(NcclId*) = nullptr;
  int (*init_rank)(void**, int, NcclId, int) = nullptr;
  int (*all_reduce)(const void*, void*, size_t, int, int, void*, Stream) = nullptr;
  int (*abort)(void*) = nullptr;
  const char* (*error_string)(int) = nullptr;

  Status Load() {
    void* library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (library != nullptr && Bind(library, "ncclGetUniqueId", get_unique_id) &&
        Bind(library, "ncclCommInitRank", init_rank) &&
        Bind(library, "ncclAllReduce", all_reduce) && Bind(library, "ncclCommAbort", abort) &&
        Bind(library, "ncclGetErrorString", error_string))
      return OkStatus();
    return Failed("{}", dlerror());
  }
};

Nccl::Nccl() : library_(std::make_unique<Library>()) {}

// Unlike ncclCommDestroy, ncclCommAbort does not wait for the other ranks.
Nccl::~Nccl() {
  if (communicator_ != nullptr) library_->abort(communicator_);
}

Status Nccl::Check(int result) const {
  return result == 0 ? OkStatus() : Failed("NCCL failed: {}", library_->error_string(result));
}

StatusOr<std::unique_ptr<Nccl>> Nccl::Open(ProcessGroup& group, bool on_gpu) {
  std::unique_ptr<Nccl> nccl(new Nccl);
  Library& library = *nccl->library_;
  Status ready = on_gpu ? library.Load() : Failed("it has no GPU");
  NcclId id{};
  if (ready.ok() && group.rank() == 0) ready = nccl->Check(library.get_unique_id(&id));
  WEIR_ASSIGN(const std::string data, Agree(group, ready, {id.bytes.begin(), id.bytes.end()}));
  data.copy(id.bytes.data(), id.bytes.size());
  ready = nccl->Check(group.Guard(
      [&] { return library.init_rank(&nccl->communicator_, group.size(), id, group.rank()); }));
  if (!ready.ok()) nccl->communicator_ = nullptr;
  WEIR_TRY(Agree(group, ready).status());
  return nccl;
}

Status Nccl::Sum(float* values, size_t count, Stream stream) {
  return Check(library_->all_reduce(values, values, count, kFloat32, kSum, communicator_, stream));
}

Status Nccl::Sum(uint16_t* values, size_t count, Stream stream) {
  return Check(library_->all_reduce(values, values, count, kBfloat16, kSum, communicator_, stream));
}

}  // namespace weir
