#!/usr/bin/env bash
# Makes a manylinux wheel for each of these versions of Python, or for all that Weir supports, and
# prints their paths: build.sh OUTPUT_FOLDER [VERSION...]
set -euo pipefail
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
output=$(realpath --canonicalize-missing "$1")
readonly supported=(3.10 3.11 3.12 3.13)
versions=("${@:2}")
if ((${#versions[@]} == 0)); then versions=("${supported[@]}"); fi
for version in "${versions[@]}"; do
  if [[ $version == *" "* || " ${supported[*]} " != *" $version "* ]]; then
    echo "There is no wheel for Python '$version'. Choose from ${supported[*]}." >&2
    exit 2
  fi
done
if [[ $(uname -sm) != "Linux x86_64" ]]; then
  echo "The wheels can be built only on Linux for x86-64." >&2
  exit 1
fi

# The lock keeps two commands from using the same environments and build folder at the same time.
cache="${XDG_CACHE_HOME:-$HOME/.cache}/weir/wheels"
mkdir -p "$cache" "$output"
exec 9<"$cache"
flock --wait 3600 9

mapfile -t packages < <(grep '^[a-z]' "$here/toolchain.txt")
toolchain=$("$here/environment.sh" toolchain "${packages[@]}")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# These settings hide the machine's own compiler and libraries from the build.
export PATH="$toolchain/bin:$PATH"
export CC=$toolchain/bin/x86_64-conda-linux-gnu-gcc CXX=$toolchain/bin/x86_64-conda-linux-gnu-g++
export CUDAHOSTCXX=$CXX CMAKE_PREFIX_PATH=$toolchain
export PKG_CONFIG_PATH="" PKG_CONFIG_LIBDIR=$toolchain/lib/pkgconfig:$here
export CFLAGS="" CXXFLAGS="-isystem $toolchain/include -ffunction-sections -fdata-sections"
export LDFLAGS="-L$toolchain/lib -Wl,-rpath-link,$toolchain/lib -Wl,--gc-sections"
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

for version in "${versions[@]}"; do
  python=$("$here/environment.sh" "python$version" "python=$version" pip scikit-build-core=0.11)
  # All versions share one build folder, so only python/core.cc is compiled again. That folder is
  # inside the toolchain's, so that it is removed when the toolchain changes.
  "$python/bin/python" -I -m pip wheel --verbose --no-deps --no-build-isolation --no-index \
    --config-settings=build-dir="$toolchain/build" --wheel-dir "$stage/$version" "$here/../.." >&2
  "$toolchain/bin/python" -I "$here/bundle.py" "$stage/$version"/*.whl "$output"
done
