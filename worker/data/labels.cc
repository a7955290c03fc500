#include "worker/data/labels.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "worker/table/columns.h"
#include "worker/table/number.h"

namespace weir {
namespace {

// Orders classes and tests them for equality. Labels that are the same number are one class however
// they are written, and numbers come before words.
struct ClassKey {
  bool word = false;
  double number = 0;
  std::string text;

  explicit ClassKey(const std::string& name) {
    const std::optional<Number> parsed =
        name.find_first_of("0123456789") != std::string::npos ? ParseNumber(name) : std::nullopt;
    word = !parsed || !(std::abs(parsed->value) < 1e15);  // a double cannot hold all digits of more
    if (word) text = name;
    if (parsed && !word) number = parsed->value;
  }
  auto operator<=>(const ClassKey&) const = default;  // NOLINT(modernize-use-nullptr)
};

bool IsUnit(double label, int64_t units) {
  return label >= 0 && label < static_cast<double>(units) && label == std::floor(label);
}

bool IsUnit(const ClassKey& key, int64_t units) { return !key.word && IsUnit(key.number, units); }

Status CheckWidth(int64_t width, const ModelSpec& model) {
  if (model.loss == Loss::kCrossEntropy) {
    if (width == 1) return OkStatus();
    return Invalid("{} values a row, but cross_entropy needs one class", width);
  }
  if (width == model.outputs()) return OkStatus();
  return Invalid("{} label{} a row, but mse needs one for each of the last layer's {} units", width,
                 width == 1 ? "" : "s", model.outputs());
}

Status CheckClassNumbers(const Array& labels, int64_t units) {
  for (int64_t row = 0; row < labels.rows; ++row) {
    float label = 0;
    labels.ReadRow(row, &label);
    if (std::isnan(label) || IsUnit(label, units)) continue;
    return Invalid(
        "row {} (counted from 0) has label {}, but the last layer's {} units make classes 0 to {}",
        row, label, units, units - 1);
  }
  return OkStatus();
}

// Returns the class number for each of `raw.texts`, or a negative number for a class that the model
// does not have.
std::vector<float> ClassNumbers(const RawData& raw, int64_t units,
                                const std::vector<std::string>& classes) {
  std::map<std::string, float> written;
  std::map<ClassKey, float> exact;
  std::map<std::string, float> folded;
  for (size_t i = 0; i < classes.size(); ++i) {
    written.emplace(classes[i], static_cast<float>(i));
    exact.emplace(ClassKey(classes[i]), static_cast<float>(i));
    const auto [entry, added] = folded.try_emplace(FoldName(classes[i]), static_cast<float>(i));
    if (!added) entry->second = -1;
  }
  std::vector<float> numbers;
  for (const std::string& text : raw.texts) {
    const ClassKey key(text);
    if (classes.empty()) {
      numbers.push_back(IsUnit(key, units) ? static_cast<float>(key.number) : -1);
    } else if (written.contains(text)) {
      numbers.push_back(written.at(text));
    } else if (exact.contains(key)) {
      numbers.push_back(exact.at(key));
    } else {
      numbers.push_back(folded.try_emplace(FoldName(text), -1).first->second);
    }
  }
  return numbers;
}

}  // namespace

StatusOr<std::vector<std::string>> LearnClasses(const RawData& raw, const ModelSpec& model) {
  std::vector<std::string> classes;
  if (!raw.table || model.loss != Loss::kCrossEntropy) return classes;
  WEIR_TRY(Within(raw.values.path, CheckWidth(raw.label_width, model)));
  std::map<ClassKey, std::string> names;
  for (const std::string& text : raw.texts) {
    std::string& name = names.try_emplace(ClassKey(text), text).first->second;
    name = std::min(name, text);
  }
  const int64_t units = model.outputs();
  if (std::ranges::all_of(names, [&](const auto& entry) { return IsUnit(entry.first, units); }))
    return classes;
  for (const auto& [key, name] : names) classes.push_back(name);
  if (std::ssize(classes) == units) return classes;
  if (std::ssize(raw.texts) == units) {  // codes such as 250.1 and 250.10
    classes = raw.texts;
    std::ranges::sort(classes, {},
                      [](const std::string& text) { return std::pair(ClassKey(text), text); });
    return classes;
  }
  return Invalid("{}: the last layer has {} units, but the labels are of {} class{}: {}{}",
                 raw.values.path, units, classes.size(), classes.size() == 1 ? "" : "es",
                 SomeOf(classes),
                 raw.label_columns.empty() && std::ssize(classes) == units + 1
                     ? "; if one is the header, say `data.header: true`"
                     : "");
}

StatusOr<Array> MakeTargets(const RawData& raw, const ModelSpec& model,
                            const std::vector<std::string>& classes) {
  const std::string& path = raw.values.path;
  WEIR_TRY(Within(path, CheckWidth(raw.table ? raw.label_width : raw.values.width, model)));
  if (model.loss != Loss::kCrossEntropy)
    return raw.table ? FloatArray(raw.labels, raw.label_width) : raw.values;
  if (!raw.table) {
    if (!classes.empty())
      return Invalid("{}: the model's classes have names, so the labels must be in a table", path);
    WEIR_TRY(Within(path, CheckClassNumbers(raw.values, model.outputs())));
    return raw.values;
  }
  const std::vector<float> numbers = ClassNumbers(raw, model.outputs(), classes);
  std::vector<float> targets = raw.labels;
  for (float& target : targets) {
    if (std::isnan(target)) continue;
    const auto code = static_cast<size_t>(target);
    if ((target = numbers[code]) >= 0) continue;
    return Invalid("{}: the model has not seen the class {}; its classes are {}",
                   raw.text_places[code], Quote(raw.texts[code]),
                   classes.empty() ? fmt::format("0 to {}", model.outputs() - 1) : SomeOf(classes));
  }
  return FloatArray(targets, 1);
}

}  // namespace weir
