#!/usr/bin/env bash
# Runs one task of job.sbatch: `daemon.sh shard K PORT` or `daemon.sh worker`.
set -uo pipefail
folder=@FOLDER@
program=@PROGRAM@

if [[ $1 == shard ]]; then
  name=shard-$2
  labels="\"role\": \"shard\", \"shard\": \"$2\""
  metrics_port=$(($3 + 8500))
  command=server
  words=("--shard=$2" "--listen=0.0.0.0:$3")
else
  name=worker-$SLURM_PROCID
  labels="\"role\": \"worker\", \"worker\": \"$name\""
  metrics_port=$((5000 + (${WEIR_PORT:-$SLURM_JOB_ID} * 128 + SLURM_LOCALID) % 4000))
  command=worker
  words=("--name=$name" --state-dir=@OUTPUT@"/workers/$SLURM_PROCID" @WORKER_WORDS@)
fi
echo "[{\"targets\": [\"$SLURMD_NODENAME:$metrics_port\"], \"labels\": {$labels}}]" \
  >"$folder/monitoring/targets/$name.json"

# Restart a daemon that fails, up to 10 times, unless its input is wrong (status 2) or Slurm is
# ending the task. Slurm sends SIGTERM to the daemon too, so this script need not forward it.
leaving=0
trap 'leaving=1' TERM
for ((restarts = 0; ; ++restarts)); do
  "$program" "$command" "$folder/job.yaml" --set "$WEIR_SERVERS" \
    --metrics-host=0.0.0.0 "--metrics-port=$metrics_port" "${words[@]}"
  status=$?
  if ((status == 0 || status == 2 || leaving || restarts == 10)); then exit "$status"; fi
  if grep -qs '"state": "finished"' @OUTPUT@/summary.json; then exit "$status"; fi
  sleep 2
done
