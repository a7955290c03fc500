#!/usr/bin/env bash
#SBATCH --job-name=@NAME@
#SBATCH --ntasks=@WORKERS@
#SBATCH --cpus-per-task=@CPUS@
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
@OPTIONS@set -uo pipefail
folder=@FOLDER@
program=@PROGRAM@
cd -- @WORKDIR@ || exit 2

# Shards are assigned to the job's nodes round-robin. Their ports depend on the Slurm job id, so
# that jobs on the same node are unlikely to collide.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=${WEIR_PORT:-$((15000 + SLURM_JOB_ID % 250 * 32))}
servers=
for ((shard = 0; shard < @SHARDS@; ++shard)); do
  servers+="\"${nodes[shard % ${#nodes[@]}]}:$((port + shard))\","
done
export WEIR_SERVERS="cluster.servers=[$servers]"
rm -rf "$folder/monitoring/targets"
mkdir -p "$folder/monitoring/targets"

for ((shard = 0; shard < @SHARDS@; ++shard)); do
  srun --overlap --nodes=1 --ntasks=1 --cpus-per-task=@CPUS@ \
    --nodelist="${nodes[shard % ${#nodes[@]}]}" \
    "$folder/daemon.sh" shard "$shard" "$((port + shard))" &
  if ((shard == 0)); then coordinator=$!; fi
done
srun --overlap --ntasks=@WORKERS@ --cpus-per-task=@CPUS@ --kill-on-bad-exit=0 --wait=0 --label \
  "$folder/daemon.sh" worker &
workers=$!

# Slurm sends USR1 two minutes before the time limit. The job then stops at a checkpoint and is
# requeued.
out_of_time=0
trap 'out_of_time=1' USR1
wait -n "$coordinator" "$workers"
status=$?
if ((out_of_time)); then
  "$program" stop "$folder/job.yaml" --set "$WEIR_SERVERS"
  if ((${SLURM_RESTART_COUNT:-0} < 100)) && ! grep -qs '"state": "finished"' @OUTPUT@/summary.json; then
    scontrol requeue "$SLURM_JOB_ID"
  fi
elif ((status != 0)) && ! grep -qs '"state": "finished"' @OUTPUT@/summary.json; then
  exit "$status"
elif ((status == 2)); then
  exit 2
fi
wait "$coordinator" || exit
wait "$workers"
