#include "server/service/server.h"

#include "cli/support.h"
#include "common/base/process.h"
#include "common/job/load.h"

namespace weir {

Status ServerCommand(const Arguments& arguments) {
  CatchLeaveSignals();
  WEIR_ASSIGN(Job job, LoadDaemonJob(arguments.job, arguments.snapshot, arguments.overrides));
  job.cluster.relay.reset();  // only workers go through it
  if (job.cluster.serverless())
    return Invalid("cluster.exchange: {} has no servers; run `mpirun -n N weir worker JOB`",
                   NameOf(job.cluster.exchange));
  if (arguments.shard < 0 || arguments.shard >= job.cluster.shards) {
    return Invalid("--shard {}: cluster.servers lists shards 0 to {}", arguments.shard,
                   job.cluster.shards - 1);
  }
  if (arguments.shard != 0 && !arguments.start.resume_from.empty())
    return Invalid("--resume-from: pass it to shard 0");
  ServerOptions options{.shard = arguments.shard,
                        .threads = arguments.threads,
                        .metrics = {arguments.metrics_host, arguments.metrics_port},
                        .trace = arguments.trace,
                        .start = arguments.start,
                        .cold = arguments.cold};
  if (!arguments.listen.empty()) {
    const StatusOr<Address> listen = Address::Parse(arguments.listen);
    WEIR_TRY(Within("--listen", listen.status()));
    options.listen = *listen;
  }
  return RunServer(job, options);
}

}  // namespace weir
