// The plug-in that implements Communicator with MPI. MPI's blocking calls spin, which would take a
// core from the backward pass or from another rank. All communication except MPI's own all-reduce
// therefore polls and sleeps.
#include <mpi.h>
#if __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

#include <array>
#include <climits>
#include <thread>

#include "common/base/time.h"
#include "common/params/device/comm_math.h"
#include "peer/communicator.h"

namespace weir {
namespace {

constexpr int kSwapTag = 1;
constexpr int kShareTag = 2;

Status Check(int code) {
  if (code == MPI_SUCCESS) return OkStatus();
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return Failed("MPI failed: {}", text.data());
}

// NOLINTNEXTLINE(readability-non-const-parameter): it is an MPI_User_function
void AddBf16(void* values, void* target, int* count, MPI_Datatype* /*type*/) {
  const auto* from = static_cast<const uint16_t*>(values);
  auto* to = static_cast<uint16_t*>(target);
  for (int i = 0, end = *count; i < end; ++i) to[i] = ToBf16(FromBf16(to[i]) + FromBf16(from[i]));
}

Communicator::Pieces Cut(const Communicator::Pieces& pieces, size_t most) {
  Communicator::Pieces parts;
  for (const std::span<char> piece : pieces) {
    for (size_t at = 0; at < piece.size(); at += most)
      parts.push_back(piece.subspan(at, std::min(most, piece.size() - at)));
  }
  return parts;
}

// Pauses between two polls. It yields at first, and later sleeps for a small fraction of the time
// that has passed.
class Backoff {
 public:
  void Pause() const {
    constexpr double kEagerSeconds = 500e-6;
    const double waited = Now() - began_;
    if (waited < kEagerSeconds) return std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::duration<double>(std::min(waited / 64, 500e-6)));
  }

 private:
  double began_ = Now();
};

class MpiCommunicator final : public Communicator {
 public:
  Status Open() {
    int level = 0;
    WEIR_TRY(Check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level)));
    if (level < MPI_THREAD_SERIALIZED) return Failed("this MPI cannot be called from two threads");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_info_.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_info_.ranks);
    MPI_Comm machine = MPI_COMM_NULL;
    WEIR_TRY(Check(
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine)));
    MPI_Comm_rank(machine, &rank_info_.local_rank);
    MPI_Comm_size(machine, &rank_info_.local_ranks);
    MPI_Comm_free(&machine);
    return Check(MPI_Op_create(AddBf16, /*commute=*/1, &add_bf16_));
  }

 private:
  RankInfo rank_info() const override { return rank_info_; }

  bool reaches_gpus() const override {
#if defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
    return MPIX_Query_cuda_support() != 0;
#else
    return false;
#endif
  }

  // Over TCP, Open MPI waits for the receiver's consent before it sends more than 64 KiB, and that
  // reply queues behind the data on the link. Shorter messages are sent at once, so pieces are cut
  // up.
  Status Swap(int to, const Pieces& sent, int from, const Pieces& received) override {
    const size_t most = rank_info_.local_ranks < rank_info_.ranks ? size_t{63} << 10 : INT_MAX;
    for (const std::span<char> part : Cut(received, most))
      WEIR_TRY(StartReceive(part, from, kSwapTag));
    for (const std::span<char> part : Cut(sent, most)) WEIR_TRY(StartSend(part, to, kSwapTag));
    return AwaitAll(Backoff());
  }

  Status Sum(float* values, size_t count) override {
    return Check(MPI_Allreduce(MPI_IN_PLACE, values, static_cast<int>(count), MPI_FLOAT, MPI_SUM,
                               MPI_COMM_WORLD));
  }
  Status Sum(uint16_t* values, size_t count) override {
    return Check(MPI_Allreduce(MPI_IN_PLACE, values, static_cast<int>(count), MPI_UINT16_T,
                               add_bf16_, MPI_COMM_WORLD));
  }

  StatusOr<std::vector<std::string>> Share(std::string own) override {
    shared_.assign(rank_info_.ranks, "");
    shared_[rank_info_.rank] = std::move(own);
    std::vector<int> pending;
    for (int distance = 1; distance < rank_info_.ranks; ++distance) {
      pending.push_back((rank_info_.rank + distance) % rank_info_.ranks);
      WEIR_TRY(StartSend(shared_[rank_info_.rank], pending.back(), kShareTag));
    }
    const Backoff backoff;
    while (true) {
      for (size_t i = pending.size(); i-- > 0;) {
        WEIR_ASSIGN(const bool begun, TryStartReceive(pending[i]));
        if (begun) pending.erase(pending.begin() + static_cast<ptrdiff_t>(i));
      }
      if (pending.empty()) break;
      awaited = pending[0];
      backoff.Pause();
    }
    WEIR_TRY(AwaitAll(backoff));
    return std::move(shared_);
  }

  void Close() override {
    MPI_Op_free(&add_bf16_);
    MPI_Finalize();
  }

  // Starts to receive the rank's message if it has begun to arrive, and returns whether it has.
  StatusOr<bool> TryStartReceive(int rank) {
    int found = 0;
    MPI_Status envelope;
    WEIR_TRY(Check(MPI_Iprobe(rank, kShareTag, MPI_COMM_WORLD, &found, &envelope)));
    if (found == 0) return false;
    int bytes = 0;
    MPI_Get_count(&envelope, MPI_BYTE, &bytes);
    shared_[rank].resize(bytes);
    WEIR_TRY(StartReceive(shared_[rank], rank, kShareTag));
    return true;
  }

  Status StartSend(std::span<char> bytes, int to, int tag) {
    if (bytes.size() > INT_MAX) return Failed("MPI cannot carry {} bytes at once", bytes.size());
    partners_.push_back(to);
    return Check(MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, tag,
                           MPI_COMM_WORLD, &requests_.emplace_back()));
  }

  Status StartReceive(std::span<char> bytes, int from, int tag) {
    partners_.push_back(from);
    return Check(MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, from, tag,
                           MPI_COMM_WORLD, &requests_.emplace_back()));
  }

  // Testing one request makes MPI advance all of them.
  Status AwaitAll(const Backoff& backoff) {
    while (!requests_.empty()) {
      int done = 0;
      awaited = partners_.back();
      WEIR_TRY(Check(MPI_Test(&requests_.back(), &done, MPI_STATUS_IGNORE)));
      if (done == 0) {
        backoff.Pause();
        continue;
      }
      requests_.pop_back();
      partners_.pop_back();
    }
    awaited = -1;
    return OkStatus();
  }

  RankInfo rank_info_;
  MPI_Op add_bf16_ = MPI_OP_NULL;
  std::vector<MPI_Request> requests_;
  std::vector<int> partners_;  // the other rank of each request
  std::vector<std::string> shared_;
};

StatusOr<std::unique_ptr<Communicator>> Open() {
  auto communicator = std::make_unique<MpiCommunicator>();
  WEIR_TRY(communicator->Open());
  return communicator;
}

}  // namespace

extern "C" const CommunicatorOpener kWeirOpenCommunicator = Open;

}  // namespace weir
