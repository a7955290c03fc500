#include "cli/support.h"
#include "common/base/text.h"
#include "common/job/load.h"
#include "planner/profiler.h"
#include "worker/train/open_device.h"

namespace weir {

Status ProfileCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const Job job, LoadJob(arguments.job, arguments.overrides));
  WEIR_TRY(DeviceChoice::Parse(arguments.device).status());
  const std::string path = arguments.output.empty() ? UsualProfilePath(job) : arguments.output;
  WEIR_ASSIGN(const Profile profile,
              MakeProfile(job, LaunchOptionsOf(arguments), arguments.profile_seconds, path));
  if (arguments.json) return Print(ToJson(profile));
  const auto ms = [](double seconds) { return fmt::format("{:.3g} ms", 1e3 * seconds); };
  std::vector<std::vector<std::string>> rows = {
      {"COMPRESSION", "PUSHED", "PULLED", "ENCODE", "FOLD", "PUBLISH", "MESSAGES", "TRANSIT"}};
  for (const ExchangeCost& cost : profile.exchanges) {
    rows.push_back({CompressionName(cost.compression), HumanBytes(cost.push_bytes),
                    HumanBytes(cost.pull_bytes), ms(cost.encode_seconds),
                    ms(cost.aggregate_seconds), ms(cost.publish_seconds), ms(cost.message_seconds),
                    ms(cost.transit_seconds)});
  }
  return Print(fmt::format("{}: a step computes for {} on {}\n\n{}\nwrote {}\n", OneLine(job.name),
                           ms(profile.compute_seconds.At(static_cast<double>(profile.batch_size))),
                           OneLine(profile.device), Table(rows), OneLine(path)));
}

}  // namespace weir
