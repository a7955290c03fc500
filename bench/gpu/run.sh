#!/usr/bin/env bash
# Checks and times Weir on this machine, from the pack. Uses only bash's built-ins beside it.
#
#   run.sh [DEVICE [FOLDER]]     the defaults are cuda and the working directory
#
# Writes selftest.json to FOLDER. Exits 1 if a part failed; a skipped part is named at the end.
set -uo pipefail

pack=$(cd "${BASH_SOURCE[0]%run.sh}." && pwd)
readonly pack device=${1:-cuda} report=${2:-.}/selftest.json
readonly cuda=${CUDA_HOME:-/usr/local/cuda}
PATH=$PATH:$cuda/bin
results=()
status=0

# Only Weir's own programs see the packed libraries.
packed() {
  LD_LIBRARY_PATH=$pack/lib:${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$cuda/lib64 \
    WEIR_TEST_DEVICE=$device "$@"
}

part() {
  printf '\n== %s\n' "$1"
  if "${@:2}"; then
    results+=("passed:  $1")
  else
    results+=("FAILED:  $1")
    status=1
    return 1
  fi
}

finish() {
  printf '\n'
  printf '%s\n' "${results[@]}"
  exit "$status"
}

if ! part self-test packed "$pack/bin/weir_bare" selftest "$device" "$report"; then
  results+=("skipped: everything else")
  finish
fi
part "device suite" packed "$pack/bin/weir_tests" "[device]"

batch=1024
if [[ $device == cpu ]]; then
  batch=64
  results+=("skipped: compute-sanitizer, which needs a GPU")
elif ! command -v compute-sanitizer >/dev/null; then
  results+=("skipped: compute-sanitizer, which is not installed")
else
  for tool in memcheck racecheck synccheck; do
    part "compute-sanitizer $tool" packed compute-sanitizer --tool "$tool" --error-exitcode 1 \
      "$pack/bin/weir_tests" "[device]~[large]"
  done
fi

part "two-worker job" packed "$pack/bin/weir_bare" job "$device" "$pack/wide.yaml" \
  training.steps=100 training.batch_size=$batch training.optimizer.lr=0.03 training.threads=4 \
  'data.test={inputs: generated, labels: generated}'

if python3 -c 'import torch' 2>/dev/null; then
  part "PyTorch comparison" python3 "$pack/pytorch_step.py" "$report"
else
  results+=("skipped: PyTorch comparison; python3 has no torch")
fi
finish
