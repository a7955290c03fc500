#include "server/service/best_model.h"

#include "common/base/json.h"
#include "common/params/model_file.h"

namespace weir {
namespace {

constexpr const char* kKey = "best";

}  // namespace

Manifest DescribeBest(Manifest manifest, const KeptModel& best) {
  Json json = {{"run_id", best.run_id}, {"position", best.evaluation.position}};
  Fields(best.evaluation.scores, [&](const char* name, const std::optional<double>& score) {
    if (score) json[name] = *score;
  });
  manifest.metadata[kKey] = json.dump();
  return manifest;
}

std::optional<KeptModel> ReadBest(const std::string& path) {
  const auto metadata = ReadModelMetadata(path);
  if (!metadata.ok() || !metadata->contains(kKey)) return std::nullopt;
  try {
    const Json json = Json::parse(metadata->at(kKey));
    KeptModel best{json.at("run_id"), {json.at("position")}};
    Fields(best.evaluation.scores, [&](const char* name, std::optional<double>& score) {
      if (json.contains(name)) score = json[name].get<double>();
    });
    return best;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace weir
