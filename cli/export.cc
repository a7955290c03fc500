#include "cli/support.h"
#include "common/base/text.h"
#include "common/report/json.h"

namespace weir {

Status ExportCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const RunningJob running, FindRunningJob(arguments));
  WEIR_ASSIGN(Description description, running.control->Describe());
  description.servers[description.shard] = running.address;  // known to work from here
  WEIR_TRY(GatherModel(running.job, description, arguments.output));
  const int64_t parameters = description.manifest.parameters();
  if (arguments.json) return Print(Dump({{"path", arguments.output}, {"parameters", parameters}}));
  return Print(fmt::format("wrote {} ({} weights)\n", OneLine(arguments.output),
                           HumanCount(static_cast<double>(parameters))));
}

}  // namespace weir
