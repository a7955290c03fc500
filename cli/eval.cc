#include <cmath>

#include "cli/scoring.h"
#include "cli/support.h"
#include "common/base/json.h"

namespace weir {

Status EvalCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const std::unique_ptr<Scoring> scoring, Scoring::Load(arguments, /*labelled=*/true));
  const Dataset& data = scoring->samples.data;
  WEIR_ASSIGN(const TestScore score,
              Evaluate(*scoring->network, scoring->weights, data, scoring->spec.loss));
  if (!std::isfinite(score.loss))
    return Invalid("{}: the model's outputs overflow on these inputs", arguments.files.inputs);
  Json report = {{"samples", data.rows()}, {"loss", score.loss}};
  std::string text = fmt::format("samples {}\nloss {:.6g}\n", data.rows(), score.loss);
  if (score.accuracy) {
    report["accuracy"] = *score.accuracy;
    text += fmt::format("accuracy {:.6g}\n", *score.accuracy);
  }
  return Print(arguments.json ? Dump(report) : text);
}

}  // namespace weir
