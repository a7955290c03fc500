#include "worker/service/worker.h"

#include "common/base/log.h"
#include "common/base/process.h"
#include "worker/train/trainer.h"

namespace weir {

Status RunWorker(const Job& job, const DeviceChoice& device, const StationOptions& options) {
  TrainingDevice opened;  // outlives the station
  WEIR_ASSIGN(const std::unique_ptr<Station> station, Station::Open(job, options));
  WEIR_ASSIGN(opened, OpenDevice(device, job.training.threads));
  WEIR_ASSIGN(const JobData data, LoadJobData(job));
  WEIR_TRY(station->Connect(data.manifest, *opened.device, {}, LeaveRequested));
  Status outcome = Train(job, data, opened, station->exchange());
  station->Disconnect();
  if (outcome.ok()) LogInfo("the job has ended");
  return outcome;
}

}  // namespace weir
