#!/usr/bin/env bash
# Packs what a machine with only CUDA and glibc needs to check and time the GPU back end.
#
#   bench/gpu/pack.sh [ARCHIVE]     the default is build/weir-gpu.tar.gz
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
archive=$(realpath "${1:-$root/build/weir-gpu.tar.gz}")
readonly root archive most_bytes=$((60 << 20))

"$root/build.sh" all
cd "$root"
if [[ ! -f build/lib/libweir_cuda.so ]]; then
  echo "pack.sh: this build has no CUDA plug-in; install nvcc 12 or later and remove build/" >&2
  exit 1
fi

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
pack=$staging/weir-gpu
mkdir -p "$pack"/{bin,lib}
cp build/bin/{weir_bare,weir_tests} "$pack/bin"
cp build/lib/libweir_cuda*.so "$pack/lib"
strip "$pack"/bin/* "$pack"/lib/*
cp bench/gpu/{run.sh,pytorch_step.py} bench/wide.yaml LICENSE "$pack"
# Copy every shared library but those of glibc and CUDA, which the other machine has.
ldd "$pack"/bin/* "$pack"/lib/* |
  awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|cublas(Lt)?)\.so/ { print $3 }' |
  sort -u | xargs cp --dereference --target-directory "$pack/lib"

# libstdc++ needs a later glibc than the other libraries do, so run.sh uses this copy only if the
# programs do not start with the machine's own.
mkdir "$pack/lib/spare"
mv "$pack"/lib/libstdc++* "$pack"/lib/libgcc_s* "$pack/lib/spare"

tar --create --gzip --file "$archive" --directory "$staging" weir-gpu
bytes=$(stat --format %s "$archive")
if ((bytes > most_bytes)); then
  echo "pack.sh: $archive has $bytes bytes, more than $most_bytes" >&2
  exit 1
fi
echo "$archive: $((bytes >> 20)) MiB. Unpack it and run weir-gpu/run.sh."
