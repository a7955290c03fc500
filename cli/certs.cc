#include "cli/support.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/job/load.h"
#include "common/rpc/tls/authority.h"

namespace weir {

Status CertsCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const Job job, LoadJob(arguments.job, arguments.overrides));
  const std::string& folder = arguments.output.empty() ? job.security.dir : arguments.output;
  if (folder.empty()) return Invalid("give -o DIR, or set security.dir in the job");
  WEIR_ASSIGN(const std::string expiry,
              IssueCredentials(folder, job.security.server_name,
                               arguments.days.value_or(kUsualCertificateDays), arguments.renew));
  if (arguments.json) return Print(Dump({{"dir", folder}, {"expires", expiry}}));
  return Print(
      fmt::format("wrote credentials in {}, valid until {}; security.dir has to name this folder\n",
                  OneLine(folder), expiry) +
      Table({{"for shards", "ca.pem, server.pem, server.key"},
             {"for workers and you", "ca.pem, worker.pem, worker.key"},
             {"with metrics_tls, for all daemons", "metrics.pem, metrics.key"},
             {"keep at home", "ca.key, which only --renew needs"}}));
}

}  // namespace weir
