#include "worker/data/samples.h"

#include <algorithm>
#include <cmath>

#include "common/base/encoding.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "worker/data/labels.h"
#include "worker/data/read_files.h"
#include "worker/data/text_columns.h"
#include "worker/table/columns.h"

namespace weir {
namespace {

// Checks that a separate file of labels has the same rows as the file of inputs.
Status CheckAligned(const RawData& labels, const RawData& inputs, const TableFormat& format,
                    std::vector<std::string>& notes) {
  const int64_t count = labels.values.rows;
  const int64_t rows = inputs.values.rows;
  if (count != rows) {
    const bool header = std::abs(count - rows) == 1 && (labels.table || inputs.table);
    return Invalid(
        "{} labels for the {} rows of {}{}", count, rows, inputs.values.path,
        header ? fmt::format("; if a header was misjudged, give `{}`", format.Key("header")) : "");
  }
  if (!labels.empty_rows.empty() && !inputs.empty_rows.empty() &&
      labels.empty_rows != inputs.empty_rows)
    return Invalid("its rows of empty cells are not where those of {} are; write NA in their cells",
                   inputs.values.path);
  if (std::ssize(labels.ids) != rows || std::ssize(inputs.ids) != rows) return OkStatus();
  const auto [own, theirs] = std::ranges::mismatch(labels.ids, inputs.ids, {}, Trim, Trim);
  if (own == labels.ids.end()) return OkStatus();
  if (labels.id_name.empty()) {  // pandas may simply have reset the index of one file
    notes.push_back(
        fmt::format("{}: its row names differ from those of {}, and rows are paired by their order",
                    labels.values.path, inputs.values.path));
    return OkStatus();
  }
  return Invalid("it has the id {} where {} has {}; the rows must be in the same order",
                 Quote(*own), inputs.values.path, Quote(*theirs));
}

// A row that lacks its label is always dropped. A row that lacks an input is dropped only with
// `missing: drop`.
Status DropRows(const RawData& raw, Missing missing, Samples& samples) {
  Dataset& data = samples.data;
  if (missing == Missing::kError) return OkStatus();
  std::vector<int64_t> kept;
  std::vector<float> labels(data.labels ? data.labels->width : 0);
  for (int64_t row = 0; row < data.inputs.rows; ++row) {
    if (data.labels) data.labels->ReadRow(row, labels.data());
    if (std::ranges::none_of(labels, [](float label) { return std::isnan(label); }) &&
        !(missing == Missing::kDrop && std::ranges::binary_search(raw.incomplete_rows, row)))
      kept.push_back(row);
  }
  const int64_t dropped = data.inputs.rows - std::ssize(kept);
  if (dropped == 0) return OkStatus();
  const char* lack = missing == Missing::kDrop ? "a value" : "a label";
  if (kept.empty()) return Invalid("{}: every row lacks {}", data.inputs.path, lack);
  samples.notes.push_back(fmt::format("{}: dropped {} of {} rows, which lack {}", data.inputs.path,
                                      HumanCount(static_cast<double>(dropped)),
                                      HumanCount(static_cast<double>(data.inputs.rows)), lack));
  data.subset = std::move(kept);
  return OkStatus();
}

Status CheckInputs(const RawData& raw, const DataFiles& files, const Schema& schema) {
  // An array is taken to be encoded already.
  if (const int64_t width = raw.table ? schema.column_count() : schema.inputs;
      raw.values.width != width) {
    return Invalid(
        "{} values a row, but the model has {} inputs{}", raw.values.width, width,
        raw.table && raw.values.width > width
            ? fmt::format("; list the others in `{}`", files.format.Key("ignore_columns"))
            : "");
  }
  const bool labels_here = files.labels.empty() && !files.label_columns.empty();
  if (!raw.table && (labels_here || !files.ignore_columns.empty()) && schema.columns.empty())
    return Invalid("columns can only be chosen in a table, and it is an array");
  if (!raw.table && labels_here) return Invalid("it is an array, so its labels need a file");
  return OkStatus();
}

std::vector<uint8_t> TextFlags(const Schema& schema) {
  std::vector<uint8_t> flags(schema.column_count());
  for (size_t i = 0; i < schema.categories.size(); ++i)
    flags[i] = schema.categories[i].empty() ? 0 : 1;
  return flags;
}

std::string DescribeText(const RawData& raw, const Schema& schema) {
  std::vector<std::string> names;
  for (size_t i = 0; i < schema.categories.size(); ++i) {
    if (!schema.categories[i].empty())
      names.push_back(raw.columns.empty() ? fmt::format("input {}", i) : raw.columns[i]);
  }
  return fmt::format("{}: read {} as text, with one input for each value; the model has {} inputs",
                     raw.values.path, SomeOf(names), schema.inputs);
}

}  // namespace

void Samples::ApplySchema(const Schema& schema) {
  data.scaling = schema.scaling;
  if (!has_missing_values || schema.missing == Missing::kDrop) return;
  data.fill = schema.missing == Missing::kMean ? schema.means : std::vector<float>(schema.inputs);
}

StatusOr<Samples> LoadSamples(const DataFiles& files, const ModelSpec& model, Schema& schema,
                              const CacheSpec& cache, bool keep_ids) {
  const bool learns = schema.inputs == 0;
  const bool apart = !files.labels.empty();
  Selection selection{.format = files.format,
                      .label_columns = apart ? std::vector<std::string>() : files.label_columns,
                      .ignore_columns = files.ignore_columns,
                      .text_columns = files.text_columns,
                      .id_column = files.id_column,
                      .keep_ids = keep_ids || apart,
                      .needs_id = keep_ids,
                      .classes = model.loss == Loss::kCrossEntropy,
                      .allow_missing = schema.missing != Missing::kError,
                      .known_inputs = schema.columns,
                      .known_labels = schema.label_columns,
                      .known_text = TextFlags(schema)};
  WEIR_ASSIGN(RawData raw, ReadRawData(files.inputs, selection, cache));
  if (learns) {
    schema.columns = raw.columns;
    WEIR_TRY(Within(files.inputs, LearnCategories(raw, files.format, schema)));
    if (!schema.categories.empty()) raw.notes.push_back(DescribeText(raw, schema));
  }
  WEIR_TRY(Within(files.inputs, CheckInputs(raw, files, schema)));
  if (keep_ids && !files.id_column.empty() && !raw.table)
    return Invalid("{}: it is an array, so it has no id column", files.inputs);
  Samples samples{.data = {.inputs = raw.values, .reconstructs = files.reconstructs},
                  .has_missing_values = !raw.incomplete_rows.empty(),
                  .id_name = raw.id_name,
                  .notes = raw.notes,
                  .files = raw.files,
                  .checksum = raw.checksum};

  if (raw.table) {
    StatusOr<std::vector<ColumnEncoding>> encoding = EncodeColumns(raw, schema, samples.notes);
    WEIR_TRY(Within(files.inputs, encoding.status()));
    samples.data.encoding = *std::move(encoding);
  }

  RawData own_labels;
  if (apart) {
    selection.labels_only = true;
    selection.needs_id = false;
    selection.label_columns = files.label_columns;
    selection.known_inputs.clear();
    selection.known_text.clear();
    WEIR_ASSIGN(own_labels, ReadRawData(files.labels, selection, cache));
    WEIR_TRY(Within(files.labels, CheckAligned(own_labels, raw, files.format, samples.notes)));
    std::ranges::copy(own_labels.notes, std::back_inserter(samples.notes));
    samples.checksum = RandomBits(samples.checksum, own_labels.checksum);
  }
  if (const RawData& labels = apart ? own_labels : raw; apart || !files.label_columns.empty()) {
    if (learns) {
      WEIR_ASSIGN(schema.classes, LearnClasses(labels, model));
      schema.label_columns = labels.label_columns;
    }
    WEIR_ASSIGN(samples.data.labels, MakeTargets(labels, model, schema.classes));
  }
  WEIR_TRY(DropRows(raw, schema.missing, samples));
  samples.ids = std::move(raw.ids);
  return samples;
}

}  // namespace weir
