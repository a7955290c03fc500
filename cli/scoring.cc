#include "cli/scoring.h"

#include "common/base/encoding.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/params/model_file.h"
#include "worker/train/open_device.h"

namespace weir {
namespace {

StatusOr<DataFiles> FilesOf(const Arguments& arguments, const Schema& schema, bool labelled) {
  DataFiles files = arguments.files;
  files.format.from_flags = true;
  for (const auto& [flag, text, parse, separator] :
       {std::tuple("--delimiter", &arguments.delimiter, &ParseDelimiter, &files.format.delimiter),
        std::tuple("--decimal", &arguments.decimal, &ParseDecimal, &files.format.decimal)}) {
    const StatusOr<char> parsed = text->empty() ? StatusOr<char>(0) : parse(*text);
    WEIR_TRY(Within(flag, parsed.status()));
    *separator = *parsed;
  }
  if (!files.format.encoding.empty())
    WEIR_TRY(Within("--encoding", Recoder::Open(files.format.encoding).status()));
  if (!labelled) return files;
  if (schema.reconstructs) {
    if ((!files.labels.empty() && files.labels != "inputs") || !files.label_columns.empty())
      return Invalid("the model is an autoencoder, so its labels are its inputs");
    files.labels.clear();
    files.reconstructs = true;
  } else if (!files.labelled()) {
    for (const std::string& name : schema.label_columns)
      files.label_columns.push_back("name:" + name);
    if (!files.labelled()) return Invalid("--labels or --label-column is required (see --help)");
  }
  return files;
}

Status ChooseMissing(const std::string& word, Schema& schema) {
  if (word.empty()) return OkStatus();
  const std::optional<Missing> missing = FromName<Missing>(word);
  if (!missing)
    return Invalid("--missing: unknown value '{}'{}", word, ListChoices(Names(Missing{})));
  schema.missing = *missing;
  return OkStatus();
}

}  // namespace

StatusOr<std::unique_ptr<Scoring>> Scoring::Load(const Arguments& arguments, bool labelled) {
  WEIR_ASSIGN(const DeviceChoice choice, DeviceChoice::Parse(arguments.device));
  WEIR_ASSIGN(SavedModel model, ReadModelFile(arguments.model));
  auto scoring = std::make_unique<Scoring>();
  scoring->spec = model.spec;
  Schema& schema = scoring->schema = std::move(model.schema);
  WEIR_TRY(ChooseMissing(arguments.missing, schema));
  if (schema.missing == Missing::kMean && schema.means.empty())
    return Invalid(
        "--missing mean: the model has no means, as it was not trained with `data.missing: mean`");
  WEIR_ASSIGN(const DataFiles files, FilesOf(arguments, schema, labelled));
  const CacheSpec cache{arguments.cache != "false", arguments.cache};
  WEIR_ASSIGN(scoring->samples,
              LoadSamples(files, model.spec, schema, cache, /*keep_ids=*/!labelled));
  scoring->samples.ApplySchema(schema);
  for (const std::string& note : scoring->samples.notes) LogInfo("{}", note);

  WEIR_ASSIGN(scoring->device, OpenDevice(choice, /*threads=*/0));
  Device& device = *scoring->device.device;
  for (std::vector<float>& tensor : model.tensors) {
    // Moving the tensor frees its host copy as soon as it has been uploaded.
    const std::vector<float> values = std::move(tensor);
    WEIR_ASSIGN(scoring->tensors.emplace_back(), device.Allocate<float>(values.size()));
    device.Upload(scoring->tensors.back().get(), values.data(), values.size() * sizeof(float));
    scoring->weights.push_back(scoring->tensors.back().get());
  }
  WEIR_ASSIGN(scoring->network,
              Network::Create(model.spec, schema.inputs, EvaluationRows(model.spec, schema.inputs),
                              /*seed=*/0, scoring->device));
  return scoring;
}

}  // namespace weir
