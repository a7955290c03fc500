#!/usr/bin/env bash
# Records the frames that a release sends in the jobs of recorded_jobs.h, into
# tests/fixtures/frames-VERSION. The release's own sources make every frame.
#
#   tests/release/record_frames.sh [COMMIT]   the default is the commit in tests/release/RELEASED
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

release=$(tests/release/build_commit.sh "$@")
version=$(sed -n 's/^project(weir VERSION \([0-9]*\.[0-9]*\).*/\1/p' "$release/CMakeLists.txt")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

mkdir -p "$scratch/tests/release" "tests/fixtures/frames-$version"
cp tests/release/recorded_jobs.h "$scratch/tests/release"
if [[ $version == 0.1 ]]; then  # one member of the simulation has another name there
  sed -i 's/disk_tasks/errands/g' "$scratch/tests/release/recorded_jobs.h"
fi
mapfile -t libraries < <(find "$release/build" -name 'libweir_*.a')
read -ra packages < <(pkg-config --libs protobuf fmt spdlog yaml-cpp libutf8proc libxxhash \
  libhwy zlib absl_statusor absl_synchronization)
c++ -std=c++20 -DSPDLOG_COMPILED_LIB -DSPDLOG_FMT_EXTERNAL -o "$scratch/record_frames" \
  -I"$scratch" -I"$release" -I"$release/build/generated" tests/release/record_frames.cc \
  "$release"/tests/{sim/{network,simulation},support/{fixtures,memory_disk}}.cc \
  -Wl,--start-group "${libraries[@]}" -Wl,--end-group "${packages[@]}" -ldnnl -lgrpc++ -lgpr
"$scratch/record_frames" "tests/fixtures/frames-$version"
