#include "cli/scoring.h"

#include "worker/train/open_device.h"

namespace weir {

StatusOr<std::unique_ptr<Scoring>> Scoring::Load(const Arguments& arguments) {
  WEIR_ASSIGN(const DeviceChoice choice, DeviceChoice::Parse(arguments.device));
  WEIR_ASSIGN(SavedModel model, ReadModelFile(arguments.model));
  auto scoring = std::make_unique<Scoring>();
  scoring->spec = model.spec;
  WEIR_ASSIGN(scoring->data,
              LoadDataset({arguments.inputs, arguments.labels}, model.spec, model.inputs));
  scoring->data.scaling = model.scaling;

  WEIR_ASSIGN(scoring->device, OpenDevice(choice, /*threads=*/0));
  Device& device = *scoring->device.device;
  for (std::vector<float>& tensor : model.tensors) {
    const std::vector<float> values = std::move(tensor);  // freed as it goes
    WEIR_ASSIGN(scoring->tensors.emplace_back(), device.Allocate<float>(values.size()));
    device.Upload(scoring->tensors.back().get(), values.data(), values.size() * sizeof(float));
    scoring->weights.push_back(scoring->tensors.back().get());
  }
  WEIR_ASSIGN(scoring->network, Network::Create(model.spec, model.inputs, kEvaluationRows,
                                                /*seed=*/0, scoring->device));
  return scoring;
}

}  // namespace weir
