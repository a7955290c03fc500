// A built-in worker that sleeps in each step until its computation has taken SECONDS. With a small
// model, many of these simulate slower machines on a few cores.
//
//   paced_worker JOB SECONDS [key.path=VALUE...]
#include <thread>

#include "bench/support/bench_program.h"
#include "common/base/process.h"
#include "worker/cpu/cpu_layers.h"
#include "worker/service/worker_runtime.h"
#include "worker/train/trainer.h"

namespace weir {
namespace {

class PacedExchange final : public Exchange {
 public:
  PacedExchange(Exchange& real, double seconds) : real_(real), seconds_(seconds) {}

  StatusOr<std::optional<Lease>> BeginStep() override {
    StatusOr<std::optional<Lease>> lease = real_.BeginStep();
    due_ = Now() + seconds_;
    return lease;
  }
  Status FinishStep(const double* loss) override {
    if (loss != nullptr) std::this_thread::sleep_for(std::chrono::duration<double>(due_ - Now()));
    return real_.FinishStep(loss);
  }

  TensorView tensor(size_t index) override { return real_.tensor(index); }
  std::optional<Lease> NextLease() const override { return real_.NextLease(); }
  void GradientReady(size_t tensor, std::optional<double> squares) override {
    real_.GradientReady(tensor, squares);
  }
  Status StillWorking() override { return real_.StillWorking(); }
  void ReportScores(const Scores& scores) override { real_.ReportScores(scores); }
  Status Close(const Status& outcome) override { return real_.Close(outcome); }
  void Spend(Activity activity, double seconds) override { real_.Spend(activity, seconds); }

 private:
  Exchange& real_;
  double seconds_;
  double due_ = 0;
};

Status Run(const std::vector<std::string>& words) {
  if (words.size() < 2) return Invalid("usage: paced_worker JOB SECONDS [KEY=VALUE...]");
  WEIR_ASSIGN(const Job job, LoadDaemonJob(words[0], "", {words.begin() + 2, words.end()}));
  if (job.scripted) return Invalid("the job needs a built-in model");
  TrainingDevice cpu = OpenCpu(job.training.threads);
  WEIR_ASSIGN(const std::unique_ptr<WorkerRuntime> runtime,
              WorkerRuntime::Open(job, {.metrics = {"127.0.0.1"}}));
  WEIR_ASSIGN(const JobData data, LoadJobData(job));
  WEIR_TRY(runtime->Connect(data.manifest, *cpu.device, {}, LeaveRequested));
  PacedExchange exchange(runtime->exchange(), std::strtod(words[1].c_str(), nullptr));
  Status outcome = Train(job, data, cpu, exchange);
  runtime->Disconnect();
  return outcome;
}

}  // namespace
}  // namespace weir

int main(int count, char** words) { return weir::RunBenchProgram(count, words, weir::Run); }
