#!/usr/bin/env bash
# Checks and times Weir on this machine, from the archive that pack.sh made. It requires only bash.
set -uo pipefail

readonly device=${1:-cuda} folder=${2:-.}
if [[ ! $device =~ ^(cpu|cuda(:[0-9]+)?)$ || ! -d $folder ]]; then
  echo "usage: run.sh [cuda | cuda:N | cpu [FOLDER]]" >&2
  echo "Writes selftest.json to FOLDER, or to the working directory. Exits 1 if a part fails." >&2
  exit 2
fi
script=$(readlink -f "${BASH_SOURCE[0]}" 2>/dev/null || echo "${BASH_SOURCE[0]}")
pack=$(CDPATH='' cd "${script%run.sh}." && pwd) || exit
readonly pack report=$folder/selftest.json cuda=${CUDA_HOME:-/usr/local/cuda}
libraries=$pack/lib:${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$cuda/lib64
PATH=$PATH:$cuda/bin
results=()
status=0

# Only Weir's own programs see the packed libraries.
packed() {
  LD_LIBRARY_PATH=$libraries WEIR_TEST_DEVICE=$device "$@"
}

part() {
  printf '\n== %s\n' "$1"
  if "${@:2}"; then
    results+=("passed:  $1")
  else
    results+=("FAILED:  $1")
    status=1
  fi
}

finish() {
  printf '\nOn %s:\n' "$device"
  printf '%s\n' "${results[@]}"
  exit "$status"
}

if [[ $(packed "$pack/bin/weir_bare" 2>&1) != *usage* ]]; then libraries=$pack/lib/spare:$libraries; fi

: >"$report" || exit
part self-test packed "$pack/bin/weir_bare" selftest "$device" "$report"
if [[ ! -s $report ]]; then
  results+=("skipped: everything else, because the device does not open")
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
  for tool in memcheck racecheck synccheck initcheck; do
    RC_PARAMS="seed=1 max_success=25" part "compute-sanitizer $tool" packed compute-sanitizer \
      --tool "$tool" --error-exitcode 1 "$pack/bin/weir_tests" "[device]"
  done
fi

part "two-worker job" packed "$pack/bin/weir_bare" job "$device" "$pack/wide.yaml" \
  training.steps=100 training.batch_size=$batch training.optimizer.lr=0.03 training.threads=4 \
  'data.test={inputs: generated, labels: generated}'

if python3 -c 'import torch' 2>/dev/null; then
  part "PyTorch comparison" python3 "$pack/pytorch_step.py" "$report"
else
  results+=("skipped: PyTorch comparison and weir.torch; python3 has no torch")
  finish
fi

export PYTHONPATH=$pack/python:$pack WEIR_BIN=$pack/bin
if ! python3 -c 'import weir.torch'; then
  results+=("skipped: weir.torch, which was packed for another version of Python")
  finish
fi
if [[ $device == cpu ]] || ! python3 -c 'import pytest, safetensors' 2>/dev/null; then
  results+=("skipped: weir.torch's tests, which need a GPU, pytest and safetensors")
else
  part "weir.torch's tests" python3 -m pytest -q -p no:cacheprovider "$pack/tests/pytorch"
fi
part "weir.torch's step" python3 "$pack/script_step.py" "$device"
finish
