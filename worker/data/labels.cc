#include "worker/data/labels.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "common/base/encoding.h"
#include "worker/table/columns.h"
#include "worker/table/number.h"

namespace weir {
namespace {

// Orders classes and tests them for equality. Labels that are the same number are one class however
// they are written, and so are words that differ only in their form in Unicode. Numbers come before
// words.
struct ClassKey {
  bool word = false;
  double number = 0;
  std::string text;

  explicit ClassKey(const std::string& name) {
    const std::optional<Number> parsed =
        name.find_first_of("0123456789") != std::string::npos ? ParseNumber(name) : std::nullopt;
    word = !parsed || !(std::abs(parsed->value) < 1e15);  // a double cannot hold all digits of more
    if (word) text = ToComposed(name);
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

StatusOr<Array> FromOneHot(const Array& labels) {
  std::vector<float> classes(labels.rows);
  std::vector<float> values(labels.width);
  for (int64_t row = 0; row < labels.rows; ++row) {
    labels.ReadRow(row, values.data());
    const auto one = std::ranges::find(values, 1.0F);
    if (std::ranges::any_of(values, [](float value) { return std::isnan(value); })) {
      classes[row] = NAN;
    } else if (one != values.end() && std::ranges::count(values, 0.0F) == labels.width - 1) {
      classes[row] = static_cast<float>(one - values.begin());
    } else {
      return Invalid(
          "{}: row {} (counted from 0) is not one-hot, and cross_entropy needs one class",
          labels.path, row);
    }
  }
  return FloatArray(classes, 1);
}

// Returns the class number for each of `raw.texts`, or a negative number for a class that the model
// does not have.
std::vector<int> ClassNumbers(const RawData& raw, int64_t units,
                              const std::vector<std::string>& classes) {
  if (!classes.empty()) return FindNames(raw.texts, classes);
  std::vector<int> numbers;
  for (const std::string& text : raw.texts) {
    const ClassKey key(text);
    numbers.push_back(IsUnit(key, units) ? static_cast<int>(key.number) : -1);
  }
  return numbers;
}

void SortNames(std::vector<std::string>& names) {
  std::ranges::sort(names, {}, [](const std::string& name) {
    const ClassKey key(name);
    return std::tuple(key.word, key.number, name);
  });
}

}  // namespace

std::vector<std::string> DistinctNames(const std::vector<std::string>& texts) {
  std::map<ClassKey, std::string> by_key;
  for (const std::string& text : texts) {
    const auto [entry, added] = by_key.try_emplace(ClassKey(text), text);
    if (!added)
      entry->second = entry->first.word ? entry->first.text : std::min(entry->second, text);
  }
  std::vector<std::string> names;
  names.reserve(by_key.size());
  for (const auto& [key, name] : by_key) names.push_back(name);
  SortNames(names);
  return names;
}

std::vector<int> FindNames(const std::vector<std::string>& texts,
                           const std::vector<std::string>& names) {
  std::map<std::string, int> written;
  std::map<ClassKey, int> exact;
  std::map<std::string, int> folded;
  for (int i = 0; i < std::ssize(names); ++i) {
    written.emplace(names[i], i);
    exact.emplace(ClassKey(names[i]), i);
    const auto [entry, added] = folded.try_emplace(FoldName(names[i]), i);
    if (!added) entry->second = -1;
  }
  std::vector<int> indices;
  for (const std::string& text : texts) {
    if (written.contains(text)) {
      indices.push_back(written.at(text));
    } else if (const auto same = exact.find(ClassKey(text)); same != exact.end()) {
      indices.push_back(same->second);
    } else {
      indices.push_back(folded.try_emplace(FoldName(text), -1).first->second);
    }
  }
  return indices;
}

StatusOr<std::vector<std::string>> LearnClasses(const RawData& raw, const ModelSpec& model) {
  std::vector<std::string> classes;
  if (!raw.has_label_cells() || model.loss != Loss::kCrossEntropy) return classes;
  WEIR_TRY(Within(raw.values.path, CheckWidth(raw.label_width, model)));
  const int64_t units = model.outputs();
  const auto is_unit = [&](const std::string& text) { return IsUnit(ClassKey(text), units); };
  if (std::ranges::all_of(raw.texts, is_unit)) return classes;
  classes = DistinctNames(raw.texts);
  if (std::ssize(classes) == units) return classes;
  if (std::ssize(raw.texts) == units) {  // codes such as 250.1 and 250.10
    classes = raw.texts;
    SortNames(classes);
    return classes;
  }
  return Invalid("{}: the last layer has {} units, but the labels are of {} class{}: {}{}",
                 raw.values.path, units, classes.size(), classes.size() == 1 ? "" : "es",
                 SomeOf(classes),
                 raw.table && raw.label_columns.empty() && std::ssize(classes) == units + 1
                     ? "; if one is the header, say `data.header: true`"
                     : "");
}

StatusOr<Array> MakeTargets(const RawData& raw, const ModelSpec& model,
                            const std::vector<std::string>& classes) {
  const std::string& path = raw.values.path;
  const bool cells = raw.has_label_cells();
  const bool classifies = model.loss == Loss::kCrossEntropy;
  const bool one_hot =
      classifies && !cells && raw.values.width > 1 && raw.values.width == model.outputs();
  if (!one_hot)
    WEIR_TRY(Within(path, CheckWidth(cells ? raw.label_width : raw.values.width, model)));
  if (!classifies) return cells ? FloatArray(raw.labels, raw.label_width) : raw.values;
  if (!cells) {
    if (!classes.empty())
      return Invalid(
          "{}: the model's classes have names, so the labels must be strings, or in a table", path);
    if (one_hot) return FromOneHot(raw.values);
    WEIR_TRY(Within(path, CheckClassNumbers(raw.values, model.outputs())));
    return raw.values;
  }
  const std::vector<int> numbers = ClassNumbers(raw, model.outputs(), classes);
  std::vector<float> targets = raw.labels;
  for (float& target : targets) {
    if (std::isnan(target)) continue;
    const auto code = static_cast<size_t>(target);
    if ((target = static_cast<float>(numbers[code])) >= 0) continue;
    return Invalid("{}: the model has not seen the class {}; its classes are {}",
                   raw.text_places[code], Quote(raw.texts[code]),
                   classes.empty() ? fmt::format("0 to {}", model.outputs() - 1) : SomeOf(classes));
  }
  return FloatArray(targets, 1);
}

}  // namespace weir
