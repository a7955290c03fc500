#!/usr/bin/env bash
# Packs what a machine with only CUDA, glibc and PyTorch needs to check and time the GPU back end.
#
#   bench/gpu/pack.sh [ARCHIVE]     the default is build/weir-gpu.tar.gz
#
# PYTHON names an interpreter of the same minor version as the other machine's.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
archive=$(realpath "${1:-$root/build/weir-gpu.tar.gz}")
readonly root archive most_bytes=$((35 << 20))

"$root/build.sh" all
cd "$root"
if [[ ! -f build/lib/libweir_cuda.so ]]; then
  echo "pack.sh: this build has no CUDA plug-in; install nvcc 12 or later and remove build/" >&2
  exit 1
fi

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
pack=$staging/weir-gpu
# With the same flags as the main build, ccache already has nearly every object.
werror=$(sed -n 's/^WEIR_WERROR:BOOL=//p' build/CMakeCache.txt)
# An RPATH, unlike a RUNPATH, also applies to the libraries' own dependencies.
LDFLAGS=-Wl,--disable-new-dtags "${PYTHON:-python3}" -m pip install --quiet --no-deps --no-compile --target "$pack/python" \
  --config-settings="cmake.define.WEIR_WERROR=$werror" \
  --config-settings="cmake.define.CMAKE_INSTALL_RPATH=\$ORIGIN/lib;\$ORIGIN/../lib" .
ln --symbolic python/weir/bin python/weir/lib "$pack"
strip -o "$pack/bin/weir_bare" build/bin/weir_bare
strip -o "$pack/bin/weir_tests" build/bin/weir_tests
cp bench/gpu/{run.sh,pytorch_step.py,script_step.py} bench/wide.yaml LICENSE "$pack"
cp --parents tests/{__init__.py,harness/*.py,pytorch/{conftest,models,test_cuda}.py} "$pack"
# Copy every shared library but those of glibc and those that Python loads too.
ldd "$pack"/bin/* "$pack"/python/weir/_core*.so |
  awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|ssl|crypto|z)\.so/ { print $3 }' |
  sort -u | xargs cp --no-clobber --dereference --target-directory "$pack/lib"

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
