#include "worker/train/evaluate.h"

#include <algorithm>

namespace weir {
namespace {

constexpr int64_t kEvaluationRows = 256;
constexpr int64_t kEvaluationBytes = int64_t{512} << 20;

}  // namespace

int64_t EvaluationRows(const ModelSpec& model, int64_t inputs) {
  return std::clamp<int64_t>(kEvaluationBytes / Network::ActivationBytes(model, inputs, 1), 1,
                             kEvaluationRows);
}

Status ForEachBatch(const Dataset& data, int64_t rows,
                    const std::function<Status(const Batch&)>& visit) {
  Batch batch;
  for (int64_t first = 0; first < data.rows(); first += rows) {
    data.Gather(
        std::min(rows, data.rows() - first), [&](int64_t i) { return first + i; }, batch);
    WEIR_TRY(visit(batch));
  }
  return OkStatus();
}

StatusOr<TestScore> Evaluate(Network& network, Network::Weights weights, const Dataset& data,
                             Loss loss, const std::function<Status()>& between) {
  Score total;
  WEIR_TRY(ForEachBatch(data, std::min(kEvaluationRows, network.capacity()),
                        [&](const Batch& batch) -> Status {
                          WEIR_ASSIGN(const Score score, network.Evaluate(batch, weights));
                          total = {total.loss + score.loss, total.correct + score.correct};
                          return between ? between() : OkStatus();
                        }));
  const auto rows = static_cast<double>(data.rows());
  TestScore score{.loss = total.loss / rows};
  if (loss == Loss::kCrossEntropy) score.accuracy = total.correct / rows;
  return score;
}

}  // namespace weir
