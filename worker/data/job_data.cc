#include "worker/data/job_data.h"

#include <xxhash.h>

#include <filesystem>

#include "common/job/extent.h"
#include "common/params/model_file.h"
#include "common/telemetry/report/output_folder.h"
#include "worker/data/cache.h"
#include "worker/data/packing.h"
#include "worker/data/samples.h"
#include "worker/data/scaling.h"
#include "worker/data/split.h"

namespace weir {
namespace {

// Checkpoints store this digest, so the same data must always give the same value.
uint64_t Digest(const Dataset& data, uint64_t seed) {
  const auto add = [&](const Array& array) {
    seed = XXH3_64bits_withSeed(array.data.get(), array.bytes(),
                                seed + static_cast<uint64_t>(array.type));
  };
  if (data.encoding.empty()) add(data.inputs);
  // The indices of words depend on which thread read them first, so the encoded rows count.
  std::vector<float> row(data.encoding.empty() ? 0 : data.width());
  for (int64_t i = 0; !row.empty() && i < data.rows(); ++i) {
    data.ReadEncoded(i, 0, row);
    seed = XXH3_64bits_withSeed(row.data(), row.size() * sizeof(float), seed);
  }
  if (data.labels) add(*data.labels);
  if (!data.subset) return seed;
  return XXH3_64bits_withSeed(data.subset->data(), data.subset->size() * sizeof(int64_t), seed);
}

std::string WithoutRates(ModelSpec model) {
  for (Layer& layer : model.layers) layer.rate = 0;
  return ToJson(model.layers);
}

StatusOr<SavedModel> ReadFirstModel(const Job& job) {
  std::error_code unused;
  for (const std::string& own :
       {OutputFolder::ModelPath(job.output), OutputFolder::BestPath(job.output)}) {
    if (std::filesystem::equivalent(job.init_from, own, unused))
      return Invalid("{} is the job's own output, which it replaces; set another output",
                     job.init_from);
  }
  WEIR_ASSIGN(SavedModel saved, ReadModelFile(job.init_from));
  if (WithoutRates(saved.spec) != WithoutRates(job.model) || saved.spec.loss != job.model.loss) {
    return Invalid("{} has other layers or another loss than the job: {}, {}", job.init_from,
                   ToJson(saved.spec.layers), NameOf(saved.spec.loss));
  }
  return saved;
}

Status CheckWidth(const Job& job, const Schema& schema) {
  if (job.inputs != 0 && job.inputs != schema.inputs) {
    return Invalid("model.inputs is {}, but {} has {} inputs", job.inputs, job.data.train.inputs,
                   schema.inputs);
  }
  if (schema.reconstructs && job.model.outputs() != schema.inputs) {
    return Invalid(
        "with `labels: inputs` the last layer needs {} units, one for each input, not {}",
        schema.inputs, job.model.outputs());
  }
  return CheckExtents(job.model, schema.inputs);
}

// Computes everything that needs a pass over the data: the means and the scaling, which go into
// `schema`, and the digest, which is returned. The results are cached like the data itself. sets[0]
// is the training set.
StatusOr<uint64_t> ComputeStatistics(const Job& job, std::vector<Samples>& sets, Schema& schema) {
  const bool averages = schema.missing == Missing::kMean && schema.means.empty();
  const bool fits = job.init_from.empty();
  std::string request = Pack(
      std::string("survey"), job.model.loss, job.data.normalize, schema.missing, schema.classes,
      schema.categories, job.data.validation_split, job.data.validation_split > 0 ? job.seed : 0,
      schema.means, schema.scaling.shift, schema.scaling.scale, fits);
  for (const Samples& set : sets) request += Pack(set.checksum);
  const auto compute = [&](Spool& /*unused*/) {
    Schema found = schema;
    if (averages) found.means = ColumnMeans(sets[0].data);
    sets[0].ApplySchema(found);
    if (fits) found.scaling = FitScaling(sets[0].data, job.data.normalize);
    uint64_t digest = 0;
    for (const Samples& set : sets) digest = Digest(set.data, digest);
    return Pack(digest, found.means, found.scaling.shift, found.scaling.scale);
  };
  const CacheSpec cache{sets[0].data.inputs.mapped, job.data.cache.folder};
  WEIR_ASSIGN(const CacheValue made, Cached(cache, sets[0].files, request, compute));
  uint64_t digest = 0;
  Unpack(made.description, digest, schema.means, schema.scaling.shift, schema.scaling.scale);
  for (Samples& set : sets) set.ApplySchema(schema);
  return digest;
}

// Returns the training set, followed by the test set and the validation set if the job has them.
StatusOr<std::vector<Samples>> LoadSets(const Job& job, Schema& schema) {
  const DataSpec& spec = job.data;
  std::vector<Samples> sets;
  for (const std::optional<DataFiles>& files : {{spec.train}, spec.test, spec.validation}) {
    if (!files) continue;
    WEIR_ASSIGN(sets.emplace_back(), LoadSamples(*files, job.model, schema, spec.cache));
    if (sets.size() == 1) WEIR_TRY(CheckWidth(job, schema));
  }
  if (spec.validation_split > 0) {
    Samples part{.has_missing_values = sets[0].has_missing_values};
    WEIR_ASSIGN(part.data, SplitOff(sets[0].data, spec.validation_split,
                                    job.model.loss == Loss::kCrossEntropy, job.seed));
    sets.push_back(std::move(part));
  }
  return sets;
}

}  // namespace

StatusOr<JobData> LoadJobData(const Job& job) {
  if (job.data.train.inputs.empty())
    return Invalid("data.train: missing; without data, a job can only be checked");
  JobData data;
  if (!job.init_from.empty()) {
    StatusOr<SavedModel> saved = ReadFirstModel(job);
    WEIR_TRY(Within("model.init_from", saved.status()));
    data.schema = std::move(saved->schema);
    data.first_weights = std::move(saved->tensors);
  }
  data.schema.missing = job.data.missing;
  data.schema.reconstructs = job.data.train.reconstructs;
  WEIR_ASSIGN(std::vector<Samples> sets, LoadSets(job, data.schema));
  WEIR_ASSIGN(const uint64_t digest, ComputeStatistics(job, sets, data.schema));
  for (const Samples& set : sets) std::ranges::copy(set.notes, std::back_inserter(data.notes));
  data.train = std::move(sets[0].data);
  if (job.data.test) data.test = std::move(sets[1].data);
  if (job.data.validates()) data.validation = std::move(sets.back().data);

  Manifest& manifest = data.manifest = DescribeModel(job.model, data.schema);
  manifest.samples = data.train.rows();
  manifest.test_samples = data.test ? data.test->rows() : 0;
  manifest.validation_samples = data.validation ? data.validation->rows() : 0;
  manifest.data_digest = digest;
  if (!job.init_from.empty()) {
    uint64_t checksum = 0;
    for (const std::vector<float>& tensor : data.first_weights)
      checksum = XXH3_64bits_withSeed(tensor.data(), tensor.size() * sizeof(float), checksum);
    manifest.metadata[kInitFromKey] = fmt::format("{:016x}", checksum);
  }
  WEIR_TRY(Validate(manifest));
  return data;
}

}  // namespace weir
