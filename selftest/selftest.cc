#include "selftest/selftest.h"

#include "common/base/text.h"
#include "common/job/load.h"
#include "common/params/blocks/layout.h"
#include "selftest/delta_checks.h"
#include "selftest/generated_data.h"
#include "selftest/layer_checks.h"
#include "selftest/local_cluster.h"
#include "worker/cpu/bf16_products.h"
#include "worker/cpu/cpu_layers.h"

namespace weir {
namespace {

using Open = std::function<StatusOr<TrainingDevice>()>;

constexpr double kLeastAccuracy = 0.85;

Job SmallJob(const std::vector<std::string>& overrides) {
  return Must(ParseJob(R"(
model:
  layers: [dense: {units: 40, activation: relu}, dropout: 0.1, dense: {units: 3}]
data: {train: {inputs: generated, labels: generated}, test: {inputs: generated, labels: generated}}
training: {epochs: 2, batch_size: 20, optimizer: {lr: 0.05, momentum: 0.9}}
compression: {ratio: 50}
cluster: {servers: 2, workers: 2}
)",
                       "selftest.yaml", overrides));
}

// Runs one part of the self-test. If it throws, the report records that and the other parts still
// run.
void Attempt(const std::string& name, Json& report, const std::function<void()>& part) {
  try {
    part();
  } catch (const std::runtime_error& error) {
    report["breakdowns"].push_back({{"name", name}, {"cause", error.what()}});
  }
}

Json CheckOperations(TrainingDevice& opened, Json& report) {
  Device& device = *opened.device;
  Json checks = Json::array();
  const auto add = [&](const std::string& name, double limit,
                       const std::function<double()>& measure) {
    double error = HUGE_VAL;
    Attempt(name, report, [&] { error = measure(); });
    checks.push_back(
        {{"name", name}, {"error", error}, {"limit", limit}, {"passed", error <= limit}});
  };
  for (const Precision precision : {Precision::kFloat32, Precision::kTf32, Precision::kBf16}) {
    add(fmt::format("products, {}", NameOf(precision)), ProductLimit(precision), [&] {
      return std::max(ProductError(opened, {31, 33, 129, precision}),
                      ProductError(opened, {32, 64, 48, precision}));
    });
  }
  add("convolution", 2e-5, [&] { return ConvError(opened, {3, 5, 431, 7, 4, 2}); });
  for (const Activation activation : {Activation::kRelu, Activation::kSigmoid, Activation::kTanh})
    add(std::string(NameOf(activation)), 1e-6,
        [&] { return ActivationError(opened, activation, 20); });
  for (const std::string_view loss : Names(Loss())) {
    const Job job =
        SmallJob({"model.layers=[conv1d: {filters: 2, kernel: 3}, max_pool1d: 2, tanh, "
                  "dense: {units: 18, activation: relu}, dropout: 0.25, "
                  "dense: {units: 9}, sigmoid, dense: {units: 3}]",
                  fmt::format("model.loss={}", loss)});
    add(fmt::format("gradients, {}", loss), 1e-5, [&] { return GradientError(opened, job.model); });
  }
  for (const std::string_view type : Names(OptimizerType())) {
    const Job job = SmallJob({fmt::format(
        "training.optimizer={{type: {}, lr: 0.02, momentum: 0.5, weight_decay: 0.1}}", type)});
    add(std::string(type), 1e-5, [&] { return OptimizerError(device, job.training.optimizer); });
  }
  add("gradient norm", 1e-5, [&] { return SquaresError(device, 70'001); });
  add("clipping", 1e-6, [&] { return ClipError(device, 0.5); });
  add("largest entries", 1e-6, [&] {
    return RuleError(device, kMaxBlockSize, {Select::kLargest, 800});
  });
  add("fixed threshold", 1e-6, [&] { return RuleError(device, 4097, {Select::kFixed, 0, 0.9F}); });
  add("bf16 values", 0, [&] { return RuleError(device, 4097, {Select::kBf16}); });
  add("float32 values", 0, [&] { return RuleError(device, 4097, {Select::kFloat32}); });
  add("updates", 0, [&] { return ApplyError(device, 4097, -1); });
  return checks;
}

// Trains with one worker on the device and one on the CPU.
Json CheckTraining(const Open& open) {
  const Job job = SmallJob({});
  const LocalResult result = TrainInProcess(job, GenerateData(job, 24, 403), [&](size_t worker) {
    return worker == 0 ? open() : OpenCpu(1);
  });
  Must(result.outcome);
  const double accuracy = result.summary.test_accuracy.value_or(0);
  const bool equal = result.checksum_mismatches == 0 &&
                     std::ranges::count(result.replicas, result.weights) == job.cluster.workers;
  return {{"accuracy", accuracy},
          {"replicas_equal", equal},
          {"passed", equal && accuracy > kLeastAccuracy}};
}

std::string Percent(const Json& ratio) { return fmt::format("{:.0f}%", 100 * ratio.get<double>()); }
std::string Passed(const Json& check) { return check["passed"] ? "ok" : "FAILED"; }

}  // namespace

StatusOr<Json> SelfTest(const Open& open, const std::optional<SpeedSizes>& sizes) {
  WEIR_ASSIGN(TrainingDevice opened, open());
  const SpeedSizes chosen = sizes.value_or(UsualSizes(*opened.device));
  Json report = {{"device", opened.device->name()}, {"passed", false}};
  for (const char* list : {"breakdowns", "checks", "kernels", "steps"})
    report[list] = Json::array();
  report["training"] = {{"accuracy", 0}, {"replicas_equal", false}, {"passed", false}};
  report["checks"] = CheckOperations(opened, report);
  Attempt("training", report, [&] { report["training"] = CheckTraining(open); });
  Attempt("the kernels' timing", report, [&] { report["kernels"] = KernelSpeeds(opened, chosen); });
  for (const Precision precision : {Precision::kFloat32, Precision::kTf32, Precision::kBf16}) {
    if (precision != Precision::kFloat32 && !IsGpu(*opened.device) &&
        (precision != Precision::kBf16 || !Bf16Products::Native()))
      continue;
    Attempt("the step's timing", report,
            [&] { report["steps"].push_back(StepSpeed(opened, chosen, precision)); });
  }
  report["passed"] = Verdict(report).ok();
  return report;
}

std::string SelfTestText(const Json& report) {
  std::vector<std::vector<std::string>> checks = {{"CHECK", "ERROR", "LIMIT", "RESULT"}};
  for (const Json& check : report["checks"]) {
    checks.push_back({check["name"], fmt::format("{:.1e}", check["error"].get<double>()),
                      fmt::format("{:.1e}", check["limit"].get<double>()), Passed(check)});
  }
  std::vector<std::vector<std::string>> kernels = {{"KERNEL", "GB/S", "OF COPY"}};
  for (const Json& kernel : report["kernels"]) {
    kernels.push_back({kernel["name"], fmt::format("{:.1f}", kernel["gb_per_second"].get<double>()),
                       Percent(kernel["of_copy"])});
  }
  std::vector<std::vector<std::string>> steps = {
      {"STEP", "WEIGHTS", "BATCH", "MS", "GFLOP/S", "BARE PRODUCT", "OF PRODUCT"}};
  for (const Json& step : report["steps"]) {
    steps.push_back({step["precision"], HumanCount(step["parameters"]),
                     HumanCount(step["batch_size"]),
                     fmt::format("{:.2f}", 1e3 * step["seconds"].get<double>()),
                     HumanCount(step["gflop_per_second"]),
                     HumanCount(step["product_gflop_per_second"]), Percent(step["of_product"])});
  }
  const Json& training = report["training"];
  return fmt::format(
      "device: {}\n\n{}\ntraining beside a CPU worker: accuracy {}, replicas {}: {}\n\n{}\n{}",
      report["device"].get<std::string>(), Table(checks), Percent(training["accuracy"]),
      training["replicas_equal"] ? "equal" : "differ", Passed(training), Table(kernels),
      Table(steps));
}

Status Verdict(const Json& report) {
  std::vector<std::string> failed;
  if (!report["breakdowns"].empty()) {
    const Json& first = report["breakdowns"][0];
    return Failed("the self-test broke down at {}: {}", first["name"].get<std::string>(),
                  first["cause"].get<std::string>());
  }
  for (const Json& check : report["checks"]) {
    if (!check["passed"]) failed.push_back(check["name"]);
  }
  if (!report["training"]["passed"]) failed.emplace_back("training");
  if (failed.empty()) return OkStatus();
  return Failed("{} failed the self-test: {}", report["device"].get<std::string>(),
                Join(failed, "; "));
}

}  // namespace weir
