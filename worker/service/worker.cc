#include "worker/service/worker.h"

#include "common/base/log.h"
#include "common/base/process.h"
#include "worker/train/trainer.h"

namespace weir {

Status RunWorker(const Job& job, const DeviceChoice& device, const WorkerOptions& options) {
  TrainingDevice opened;  // declared first, because it must outlive the runtime
  WEIR_ASSIGN(const std::unique_ptr<WorkerRuntime> runtime, WorkerRuntime::Open(job, options));
  WEIR_ASSIGN(opened, OpenDevice(device, job.training.threads));
  WEIR_ASSIGN(JobData data, LoadJobData(job));
  for (const std::string& note : data.notes) LogInfo("{}", note);
  WEIR_TRY(runtime->Connect(data.manifest, *opened.device, {}, LeaveRequested));
  if (!job.init_from.empty())
    WEIR_TRY(runtime->client().BringWeights(std::exchange(data.first_weights, {})));
  Status outcome = Train(job, data, opened, runtime->exchange());
  runtime->Disconnect();
  if (outcome.ok()) LogInfo("the job has ended");
  return outcome;
}

}  // namespace weir
