#include "deploy/job_copy.h"

#include "common/base/json.h"
#include "common/job/load.h"
#include "common/job/yaml_value.h"

namespace weir {

namespace fs = std::filesystem;

std::string TextKey(const std::string& key, const std::string& text) {
  return key + "=" + Dump(Json(text), /*indent=*/-1);
}

std::vector<std::string> InputPathKeys(const Job& job, const fs::path& folder) {
  std::vector<std::string> keys;
  const auto add = [&](const std::string& key, const fs::path& path) {
    if (path.empty()) return;
    std::error_code unused;
    const std::string relocated =
        path.is_absolute() ? path : fs::proximate(fs::absolute(path, unused), folder, unused);
    // A file named `inputs` needs the prefix, because `labels: inputs` means an autoencoder.
    keys.push_back(TextKey(key, relocated == "inputs" ? "./inputs" : relocated));
  };
  for (const auto& [name, files] :
       {std::pair("train", std::optional(job.data.train)), std::pair("test", job.data.test),
        std::pair("validation", job.data.validation)}) {
    if (!files) continue;
    add(fmt::format("data.{}.inputs", name), files->inputs);
    add(fmt::format("data.{}.labels", name), files->labels);
  }
  add("data.cache", job.data.cache.folder);
  add("model.init_from", job.init_from);
  add("security.dir", job.security.dir);
  return keys;
}

StatusOr<std::string> RewriteJob(const std::string& path, const std::vector<std::string>& overrides,
                                 const Job& job, const std::vector<std::string>& keys) {
  std::vector<std::string> all = overrides;
  all.push_back(TextKey("name", job.name));
  all.insert(all.end(), keys.begin(), keys.end());
  WEIR_ASSIGN(const std::string written, ReadFile(path, kMaxJobBytes));
  WEIR_ASSIGN(const YamlValue root, YamlValue::Parse(written, path, all));
  const std::string text = root.Dump();
  WEIR_TRY(ParseJob(text, path, {}).status());
  return text;
}

}  // namespace weir
