#include <algorithm>
#include <cmath>
#include <iterator>

#include "cli/scoring.h"
#include "cli/support.h"

namespace weir {
namespace {

std::string Header(const ModelSpec& model) {
  const bool classifies = model.loss == Loss::kCrossEntropy;
  if (!classifies && model.outputs() == 1) return "prediction\n";
  std::string line = classifies ? "prediction," : "";
  for (int64_t i = 0; i < model.outputs(); ++i)
    line += fmt::format("{}_{},", classifies ? "prob" : "prediction", i);
  line.back() = '\n';
  return line;
}

void AppendRow(std::span<float> outputs, Loss loss, std::string& csv) {
  const auto out = std::back_inserter(csv);
  if (loss == Loss::kCrossEntropy) {
    const auto best = std::ranges::max_element(outputs);
    fmt::format_to(out, "{},", best - outputs.begin());
    const float most = *best;
    double sum = 0;
    for (float& value : outputs) sum += value = std::exp(value - most);
    for (float& value : outputs) value = static_cast<float>(value / sum);
  }
  for (const float value : outputs) fmt::format_to(out, "{},", value);
  csv.back() = '\n';
}

}  // namespace

Status PredictCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const std::unique_ptr<Scoring> scoring, Scoring::Load(arguments));
  const int64_t width = scoring->spec.outputs();
  std::string csv = Header(scoring->spec);
  return ForEachBatch(scoring->data, kEvaluationRows, [&](const Batch& batch) -> Status {
    WEIR_ASSIGN(std::vector<float> outputs, scoring->network->Predict(batch, scoring->weights));
    if (!std::ranges::all_of(outputs, [](float value) { return std::isfinite(value); })) {
      return Invalid("{}: the model's outputs overflow on these inputs", arguments.inputs);
    }
    for (int64_t row = 0; row < batch.rows; ++row) {
      AppendRow(std::span(outputs).subspan(row * width, width), scoring->spec.loss, csv);
    }
    return Print(std::exchange(csv, {}));
  });
}

}  // namespace weir
