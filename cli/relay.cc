#include "cli/support.h"
#include "common/base/process.h"
#include "common/job/load.h"
#include "peer/relay/relay_daemon.h"

namespace weir {

Status RelayCommand(const Arguments& arguments) {
  CatchLeaveSignals();
  WEIR_ASSIGN(Job job, LoadDaemonJob(arguments.job, arguments.snapshot, arguments.overrides));
  if (job.cluster.serverless())
    return Invalid("cluster.exchange: {} has no shards to relay to", NameOf(job.cluster.exchange));
  job.cluster.relay.reset();  // a region's workers may share the relay's job file
  const StatusOr<Address> listen = Address::Parse(arguments.listen);
  WEIR_TRY(Within("--listen", listen.status()));
  return RunRelay(job, {.listen = *listen,
                        .name = arguments.name,
                        .threads = arguments.threads,
                        .metrics = {arguments.metrics_host, arguments.metrics_port},
                        .trace = arguments.trace});
}

}  // namespace weir
