#include "worker/data/text_columns.h"

#include <absl/strings/ascii.h>

#include <numeric>

#include "common/base/encoding.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/job/description.h"
#include "worker/data/labels.h"
#include "worker/table/cells.h"
#include "worker/table/number.h"
#include "worker/table/word_counts.h"

namespace weir {
namespace {

constexpr size_t kMostCategories = 1000;
constexpr size_t kMostChosenCategories = 20'000;
// With up to this many values, a column is used even if most of them occur only once.
constexpr size_t kFewCategories = 20;

std::string ColumnName(const RawData& raw, size_t column) {
  return raw.columns.empty() ? fmt::format("input {}", column) : Quote(raw.columns[column]);
}

std::string CountOf(size_t count) { return HumanCount(static_cast<double>(count)); }

bool LooksLikeIds(size_t distinct, const std::vector<int64_t>& counts) {
  const int64_t cells = std::accumulate(counts.begin(), counts.end(), int64_t{0});
  return distinct > kMostCategories ||
         (distinct > kFewCategories && std::cmp_greater(2 * distinct, cells));
}

// Such as percentages, prices and dates, or numbers with a sign of their own for a missing value.
bool LooksLikeNumbers(const std::vector<std::string>& values) {
  const auto numbers = std::ranges::count_if(values, [](const std::string& value) {
    return std::ranges::any_of(value, absl::ascii_isdigit) &&
           std::ranges::none_of(value, absl::ascii_isalpha);
  });
  return std::cmp_greater(numbers, std::max(kFewCategories, values.size() / 2));
}

Status RefuseNumbers(const RawData& raw, size_t column, const TableFormat& format) {
  std::vector<std::string> words = raw.words[column];
  std::erase_if(words, [](const std::string& word) { return ParseNumber(word).has_value(); });
  return Invalid(
      "{} looks like numbers or dates, but {} is not a number; write plain numbers, with an empty "
      "cell for a missing one, or add the column to `{}` or `{}`",
      ColumnName(raw, column), Quote(std::ranges::min(words.empty() ? raw.words[column] : words)),
      format.Key("ignore_columns"), format.Key("text_columns"));
}

Status RefuseIds(const RawData& raw, const std::vector<size_t>& columns,
                 const TableFormat& format) {
  std::vector<std::string> described;
  std::vector<std::string> names;
  for (const size_t column : columns) {
    const std::vector<std::string>& words = raw.words[column];
    described.push_back(fmt::format(
        "{} ({}{} different values, such as {})", ColumnName(raw, column),
        words.size() > WordCounts::kMost ? "over " : "",
        CountOf(std::min(words.size(), WordCounts::kMost)), Quote(std::ranges::min(words))));
    if (!raw.columns.empty()) names.push_back(Json(raw.columns[column]).dump());
  }
  return Invalid(
      "{} like ids or free text: {}; add {} to `{}`{}, or to `{}` to use each value as an input",
      columns.size() == 1 ? "a column looks" : "these columns look", Join(described),
      columns.size() == 1 ? "it" : "them", format.Key("ignore_columns"),
      names.empty() ? "" : ", as in [" + Join(names) + "]", format.Key("text_columns"));
}

}  // namespace

Status LearnCategories(const RawData& raw, const TableFormat& format, Schema& schema) {
  schema.inputs = raw.values.width;
  schema.categories.assign(raw.words.size(), {});
  std::vector<size_t> like_ids;
  std::optional<size_t> like_numbers;
  for (size_t column = 0; column < raw.words.size(); ++column) {
    if (raw.words[column].empty()) continue;
    std::vector<std::string> composed;
    for (const std::string& word : raw.words[column]) composed.push_back(ToComposed(word));
    const size_t distinct = (schema.categories[column] = DistinctNames(composed)).size();
    if (raw.chosen_text[column] == 0) {
      if (LooksLikeIds(distinct, raw.word_counts[column])) like_ids.push_back(column);
      if (!like_numbers && LooksLikeNumbers(schema.categories[column])) like_numbers = column;
    } else if (distinct > kMostChosenCategories) {
      return Invalid("{} has more than the {} different values that a text column may have",
                     ColumnName(raw, column), CountOf(kMostChosenCategories));
    }
    schema.inputs += static_cast<int64_t>(distinct) - 1;
  }
  if (!like_ids.empty()) return RefuseIds(raw, like_ids, format);
  if (like_numbers) return RefuseNumbers(raw, *like_numbers, format);
  if (schema.inputs <= kMaxWidth) return OkStatus();
  return Invalid("its text columns make more than {} inputs", CountOf(kMaxWidth));
}

StatusOr<std::vector<ColumnEncoding>> EncodeColumns(const RawData& raw, const Schema& schema,
                                                    std::vector<std::string>& notes) {
  std::vector<ColumnEncoding> encoding;
  for (int64_t first = 0; const std::vector<std::string>& categories : schema.categories) {
    const size_t column = encoding.size();
    ColumnEncoding& own = encoding.emplace_back(ColumnEncoding{first, std::ssize(categories)});
    first += std::max<int64_t>(own.categories, 1);
    if (categories.empty() || raw.words.empty()) continue;
    const std::vector<std::string>& words = raw.words[column];
    if (words.size() > WordCounts::kMost) {
      return Invalid("{} has more than {} different values", ColumnName(raw, column),
                     CountOf(WordCounts::kMost));
    }
    own.category_of = FindNames(words, categories);
    int64_t unseen = 0;
    std::optional<std::string> example;
    for (size_t i = 0; i < words.size(); ++i) {
      if (own.category_of[i] >= 0) continue;
      unseen += raw.word_counts[column][i];
      example = std::min(example.value_or(words[i]), words[i]);
    }
    if (!example) continue;
    notes.push_back(fmt::format(
        "{}: in {} of {} rows, {} has a value that the training data does not, such as {}; its "
        "inputs are then all 0",
        raw.values.path, CountOf(unseen), CountOf(raw.values.rows), ColumnName(raw, column),
        Quote(*example)));
  }
  return encoding;
}

std::vector<std::string> InputNames(const Schema& schema) {
  if (schema.categories.empty()) return schema.columns;
  std::vector<std::string> names;
  for (size_t column = 0; column < schema.columns.size(); ++column) {
    if (schema.categories[column].empty()) names.push_back(schema.columns[column]);
    for (const std::string& value : schema.categories[column])
      names.push_back(schema.columns[column] + "=" + value);
  }
  return names;
}

}  // namespace weir
