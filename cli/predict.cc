#include <algorithm>
#include <cmath>
#include <iterator>

#include "cli/csv_cell.h"
#include "cli/scoring.h"
#include "cli/support.h"
#include "worker/data/text_columns.h"

namespace weir {
namespace {

std::string NameAt(const std::vector<std::string>& names, int64_t index) {
  return names.empty() ? std::to_string(index) : names[index];
}

// Prints one CSV row for each row of the input. A row has the predictions, then the id if there is
// one, and then a classifier's probabilities.
class Predictions {
 public:
  explicit Predictions(const Scoring& scoring)
      : schema_(scoring.schema),
        samples_(scoring.samples),
        width_(scoring.spec.outputs()),
        classifies_(scoring.spec.loss == Loss::kCrossEntropy) {
    const auto add_names = [&](const char* stem, const std::vector<std::string>& names) {
      for (int64_t i = 0; i < width_; ++i) csv_ += CsvCell(stem + NameAt(names, i)) + ',';
    };
    if (classifies_ || width_ == 1) {
      csv_ = "prediction,";
    } else {
      add_names("prediction_", schema_.reconstructs ? InputNames(schema_) : schema_.label_columns);
    }
    if (!samples_.ids.empty()) csv_ += CsvCell(samples_.id_name) + ',';
    if (classifies_) add_names("prob_", schema_.classes);
    csv_.back() = '\n';
  }

  // `row` is the sample's index in the input file, counting rows that were dropped.
  void Add(int64_t row, std::span<float> outputs) {
    SkipTo(row);
    if (classifies_) {
      const auto best = std::ranges::max_element(outputs);
      csv_ += CsvCell(NameAt(schema_.classes, best - outputs.begin())) + ',';
      AddId();
      const float most = *best;
      double sum = 0;
      for (float& value : outputs) sum += value = std::exp(value - most);
      for (float& value : outputs) value = static_cast<float>(value / sum);
    } else if (schema_.reconstructs) {
      const auto& [shift, scale] = schema_.scaling;
      for (size_t i = 0; i < outputs.size(); ++i)
        outputs[i] = outputs[i] / scale[i % scale.size()] + shift[i % shift.size()];
    }
    for (const float value : outputs) fmt::format_to(std::back_inserter(csv_), "{},", value);
    if (!classifies_) AddId();
    EndRow();
  }

  // Writes empty cells for dropped rows, so that the output's rows line up with the input's.
  void SkipTo(int64_t row) {
    while (next_ < row) {
      csv_ += "\"\",";  // CSV readers would skip a completely empty line
      if (!classifies_) csv_.append(width_ - 1, ',');
      AddId();
      if (classifies_) csv_.append(width_, ',');
      EndRow();
    }
  }

  Status Flush() { return Print(std::exchange(csv_, {})); }

 private:
  void AddId() {
    if (!samples_.ids.empty()) csv_ += CsvCell(samples_.ids[next_]) + ',';
  }
  void EndRow() {
    csv_.back() = '\n';
    ++next_;
  }

  const Schema& schema_;
  const Samples& samples_;
  int64_t width_;
  bool classifies_;
  int64_t next_ = 0;
  std::string csv_;
};

}  // namespace

Status PredictCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const std::unique_ptr<Scoring> scoring, Scoring::Load(arguments, /*labelled=*/false));
  const Dataset& data = scoring->samples.data;
  const int64_t width = scoring->spec.outputs();
  Predictions predictions(*scoring);
  int64_t done = 0;
  WEIR_TRY(ForEachBatch(data, scoring->network->capacity(), [&](const Batch& batch) -> Status {
    WEIR_ASSIGN(std::vector<float> outputs, scoring->network->Predict(batch, scoring->weights));
    if (!std::ranges::all_of(outputs, [](float value) { return std::isfinite(value); })) {
      return Invalid("{}: the model's outputs overflow on these inputs", arguments.files.inputs);
    }
    for (int64_t row = 0; row < batch.rows; ++row)
      predictions.Add(data.ArrayRow(done++), std::span(outputs).subspan(row * width, width));
    return predictions.Flush();
  }));
  predictions.SkipTo(data.inputs.rows);
  return predictions.Flush();
}

}  // namespace weir
