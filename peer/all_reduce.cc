#include "peer/all_reduce.h"

namespace weir {
namespace {

// For fewer bytes than this, MPI's own all-reduce is faster. It sends more, but takes half as many
// rounds.
constexpr size_t kLeastHalvedBytes = size_t{16} << 10;
// Between machines the ring is used once each rank's part is this long. TCP fills a link best with
// one steady flow, and the ring's additional rounds then cost little.
constexpr size_t kLeastRingPartBytes = size_t{64} << 10;

template <typename T>
std::span<char> BytesAt(T* values, size_t count) {
  return {reinterpret_cast<char*>(values), count * sizeof(T)};
}

}  // namespace

AllReduce::AllReduce(Algorithm algorithm, bool bf16, ProcessGroup& group, Device& device,
                     CommStream& comm)
    : algorithm_(algorithm),
      bf16_(bf16),
      group_(group),
      comm_(comm),
      staged_(comm.on_gpu() && !group.communicator().reaches_gpus()),
      stage_(comm.on_gpu() ? kPieceSize : 0, device.host_memory()) {}

StatusOr<std::unique_ptr<AllReduce>> AllReduce::Create(Algorithm algorithm, bool bf16,
                                                       ProcessGroup& group, Device& device,
                                                       CommStream& comm) {
  std::unique_ptr<AllReduce> made(new AllReduce(algorithm, bf16, group, device, comm));
  WEIR_ASSIGN(made->incoming_, device.Allocate<float>(kPieceSize));
  WEIR_ASSIGN(made->narrowed_, device.Allocate<uint16_t>(bf16 ? kPieceSize : 0));
  if (algorithm != Algorithm::kAuto && algorithm != Algorithm::kNccl) return made;
  StatusOr<std::unique_ptr<Nccl>> nccl = Nccl::Open(group, comm.on_gpu());
  if (nccl.ok()) {
    made->nccl_ = *std::move(nccl);
  } else if (!absl::IsUnavailable(nccl.status())) {
    return nccl.status();
  } else if (algorithm == Algorithm::kNccl) {
    return Invalid("cluster.algorithm: nccl cannot be used: {}", Reason(nccl.status()));
  }
  return made;
}

std::string AllReduce::name() const {
  if (nccl_) return "nccl";
  return std::string(NameOf(Choose(kPieceSize * sizeof(float)))) +
         (staged_ ? ", through pinned memory" : "");
}

Status AllReduce::Sum(float* values, size_t count, float weight) {
  for (size_t begin = 0; begin < count; begin += kPieceSize) {
    const size_t size = std::min(kPieceSize, count - begin);
    if (bf16_) {
      comm_.Narrow(narrowed_.get(), values + begin, size, weight);
      WEIR_TRY(SumPiece(narrowed_.get(), size));
      comm_.Widen(values + begin, narrowed_.get(), size);
    } else {
      if (weight != 1) comm_.Scale(values + begin, size, weight);
      WEIR_TRY(SumPiece(values + begin, size));
    }
  }
  return group_.Guard([this] { return comm_.Wait(); });
}

Algorithm AllReduce::Choose(size_t bytes) const {
  if (algorithm_ != Algorithm::kAuto) return algorithm_;
  if (bytes < kLeastHalvedBytes) return Algorithm::kLibrary;
  const Communicator::RankInfo& rank_info = group_.rank_info();
  const bool streams =
      rank_info.local_ranks < rank_info.ranks && bytes / rank_info.ranks >= kLeastRingPartBytes;
  return streams ? Algorithm::kRing : Algorithm::kHalving;
}

// MPI and NCCL do not report their traffic, so this counts the least that any algorithm has to
// send.
template <typename T>
Status AllReduce::SumPiece(T* values, size_t count) {
  const auto bytes = static_cast<int64_t>(count * sizeof(T));
  const int64_t each_way = 2 * bytes * (group_.size() - 1) / group_.size();
  group_.Count(each_way, each_way);
  return group_.Guard([&] {
    if (nccl_) return nccl_->Sum(values, count, comm_.stream());
    const Algorithm algorithm = Choose(count * sizeof(T));
    if (algorithm == Algorithm::kLibrary) return SumByLibrary(values, count);
    return algorithm == Algorithm::kRing ? SumByRing(values, count) : SumByHalving(values, count);
  });
}

// MPI adds bf16 values with a function of ours, which runs on the host. They therefore cannot stay
// on the GPU.
template <typename T>
Status AllReduce::SumByLibrary(T* values, size_t count) {
  const bool staged = staged_ || (bf16_ && comm_.on_gpu());
  T* reached = staged ? reinterpret_cast<T*>(stage_.data()) : values;
  if (staged) comm_.StartDownload(reached, values, count * sizeof(T));
  WEIR_TRY(comm_.Wait());
  WEIR_TRY(group_.communicator().Sum(reached, count));
  if (staged) comm_.StartUpload(values, reached, count * sizeof(T));
  return OkStatus();
}

// Uses Träff's circulant pattern, which needs the fewest rounds and bytes for any number of ranks.
// The piece is divided into one part for each rank, and each rank numbers the parts from its own.
// In each round a rank sends the far half of the parts that it still holds, until it has the
// complete sum of its own part. The same rounds in reverse order then distribute the sums.
template <typename T>
Status AllReduce::SumByHalving(T* values, size_t count) {
  const int ranks = group_.size();
  const auto ahead = [&](int distance) { return (group_.rank() + distance) % ranks; };
  T* incoming = reinterpret_cast<T*>(incoming_.get());
  std::vector<int> rounds;  // the number of parts held before each round
  for (int held = ranks; held > 1; held = (held + 1) / 2) rounds.push_back(held);
  for (const int held : rounds) {
    const int kept = (held + 1) / 2;
    const Ranges near = PartRanges(count, 0, held - kept);
    WEIR_TRY(Swap(ahead(kept), values, PartRanges(count, kept, held), ahead(ranks - kept), incoming,
                  near));
    for (const auto [begin, size] : near) comm_.Add(values + begin, incoming + begin, size);
  }
  for (; !rounds.empty(); rounds.pop_back()) {
    const int held = rounds.back();
    const int kept = (held + 1) / 2;
    WEIR_TRY(Swap(ahead(ranks - kept), values, PartRanges(count, 0, held - kept), ahead(kept),
                  values, PartRanges(count, kept, held)));
  }
  return OkStatus();
}

// Each part goes round the ring once to accumulate its sum, and once more to distribute it.
template <typename T>
Status AllReduce::SumByRing(T* values, size_t count) {
  const int ranks = group_.size();
  const int next = (group_.rank() + 1) % ranks;
  const int previous = (group_.rank() + ranks - 1) % ranks;
  const auto behind = [&](int distance) {
    const int part = (2 * ranks - distance) % ranks;
    return PartRanges(count, part, part + 1);
  };
  T* incoming = reinterpret_cast<T*>(incoming_.get());
  for (int round = 0; round < 2 * (ranks - 1); ++round) {
    const bool adds = round < ranks - 1;
    const Ranges received = behind(round + 1);
    WEIR_TRY(Swap(next, values, behind(round), previous, adds ? incoming : values, received));
    for (const auto [begin, size] : received) {
      if (adds) comm_.Add(values + begin, incoming + begin, size);
    }
  }
  return OkStatus();
}

// Returns the elements of the parts from `first` to before `end`, numbered from this rank's part.
// There are two ranges if the parts wrap around.
AllReduce::Ranges AllReduce::PartRanges(size_t count, int first, int end) const {
  const int ranks = group_.size();
  Ranges ranges;
  for (const int turn : {0, ranks}) {
    const auto edge = [&](int part) {
      return count * std::clamp(group_.rank() + part - turn, 0, ranks) / ranks;
    };
    if (edge(end) > edge(first)) ranges.push_back({edge(first), edge(end) - edge(first)});
  }
  return ranges;
}

// The sent and the received ranges never overlap, so one staging buffer serves both.
template <typename T>
Status AllReduce::Swap(int to, T* source, const Ranges& sent, int from, T* target,
                       const Ranges& received) {
  T* stage = reinterpret_cast<T*>(stage_.data());
  Communicator::Pieces out;
  Communicator::Pieces in;
  for (const auto [begin, size] : sent) {
    if (staged_) comm_.StartDownload(stage + begin, source + begin, size * sizeof(T));
    out.push_back(BytesAt((staged_ ? stage : source) + begin, size));
  }
  for (const auto [begin, size] : received)
    in.push_back(BytesAt((staged_ ? stage : target) + begin, size));
  WEIR_TRY(comm_.Wait());
  WEIR_TRY(group_.communicator().Swap(to, out, from, in));
  for (const auto [begin, size] : received) {
    if (staged_) comm_.StartUpload(target + begin, stage + begin, size * sizeof(T));
  }
  return OkStatus();
}

}  // namespace weir
