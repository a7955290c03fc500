#include <cmath>

#include "cli/scoring.h"
#include "cli/support.h"
#include "common/report/json.h"

namespace weir {

Status EvalCommand(const Arguments& arguments) {
  if (arguments.labels.empty()) return Invalid("--labels: expected a file");
  WEIR_ASSIGN(const std::unique_ptr<Scoring> scoring, Scoring::Load(arguments));
  WEIR_ASSIGN(const TestScore score,
              Evaluate(*scoring->network, scoring->weights, scoring->data, scoring->spec.loss));
  if (!std::isfinite(score.loss))
    return Invalid("{}: the model's outputs overflow on these inputs", arguments.inputs);
  Json report = {{"samples", scoring->data.rows()}, {"loss", score.loss}};
  std::string text = fmt::format("samples {}\nloss {:.6g}\n", scoring->data.rows(), score.loss);
  if (score.accuracy) {
    report["accuracy"] = *score.accuracy;
    text += fmt::format("accuracy {:.6g}\n", *score.accuracy);
  }
  return Print(arguments.json ? Dump(report) : text);
}

}  // namespace weir
