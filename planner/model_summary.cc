#include "planner/model_summary.h"

#include "common/job/extent.h"
#include "common/params/model_file.h"
#include "worker/data/read_files.h"
#include "worker/train/trainer.h"

namespace weir {
namespace {

StatusOr<ModelSummary> SummarizeBuiltIn(const Job& job) {
  ModelSummary model_summary;
  int64_t inputs = job.inputs;
  if (HasData(job)) {
    WEIR_ASSIGN(const JobData data, LoadJobData(job));
    inputs = data.schema.inputs;
    model_summary = {.manifest = data.manifest,
                     .data_bytes = static_cast<double>(DataBytes(job, data))};
  } else {
    WEIR_ASSIGN(model_summary.manifest, DescribeWithoutData(job));
  }
  model_summary.workload = DescribeWorkload(job, inputs);
  const int64_t targets = job.model.loss == Loss::kCrossEntropy ? 1 : job.model.outputs();
  model_summary.batch_bytes = static_cast<double>(sizeof(float) * (inputs + targets));
  if (const int64_t rows = NetworkCapacity(job, inputs); rows > job.training.batch_size)
    model_summary.evaluation_rows = static_cast<double>(rows);
  return model_summary;
}

}  // namespace

StatusOr<Manifest> DescribeWithoutData(const Job& job) {
  WEIR_TRY(CheckExtents(job.model, job.inputs));
  Manifest manifest = DescribeModel(job.model, {job.inputs});
  manifest.samples = 1;
  WEIR_TRY(Validate(manifest));
  manifest.samples = 0;
  return manifest;
}

size_t DataBytes(const Job& job, const JobData& data) {
  const auto bytes = [](const std::optional<Dataset>& set) {
    return !set ? 0 : set->inputs.bytes() + (set->labels ? set->labels->bytes() : 0);
  };
  return bytes(data.train) + bytes(data.test) + (job.data.validation ? bytes(data.validation) : 0);
}

bool HasData(const Job& job) { return job.inputs == 0 || NamesAFile(job.data.train.inputs); }

StatusOr<ModelSummary> LoadModelSummary(const Job& job, const ModelOptions& options,
                                        int64_t known_parameters) {
  if (options.parameters && !options.description.empty())
    return Invalid("give either --description or --parameters, not both");
  if (options.parameters) {
    StatusOr<ModelSummary> model_summary = SummaryOfSize(*options.parameters);
    WEIR_TRY(Within("--parameters", model_summary.status()));
    return model_summary;
  }
  if (!options.description.empty()) {
    if (!job.scripted)
      return Invalid("--description is for a script's job, and this one has a model of its own");
    WEIR_ASSIGN(const Workload workload, ReadWorkload(options.description));
    WEIR_ASSIGN(ModelSummary model_summary,
                SummaryOfSize(static_cast<double>(workload.Total().parameters)));
    model_summary.workload = workload;
    return model_summary;
  }
  if (!job.scripted) return SummarizeBuiltIn(job);
  if (known_parameters > 0) return SummaryOfSize(static_cast<double>(known_parameters));
  return Invalid(
      "the job has no model; give --description FILE from weir.torch.describe, or --parameters N");
}

}  // namespace weir
