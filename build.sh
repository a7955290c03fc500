#!/usr/bin/env bash
# Installs what is missing and builds build/bin/weir, on Debian 12.
#
#   ./build.sh               build the program and its plug-ins
#   ./build.sh run [ARG...]  build what this machine needs, then train examples/fashion.yaml;
#                            the ARGs go to `weir run`
#   ./build.sh quick         run the C++ tests that need no other process; for use after each edit
#   ./build.sh all           build everything, the tests and benchmarks too
#   ./build.sh test          run the C++, system and PyTorch tests
#   ./build.sh lint          run the formatters' checks and the linters
#   ./build.sh tools         only install what `test` and `lint` need besides the build
#   ./build.sh test-sanitize run the tests of the core with AddressSanitizer and UBSan
#   ./build.sh fuzzers       build the libFuzzer programs in build/fuzz/bin
#   ./build.sh test-slow     run the PyTorch tests that `test` leaves out, such as those of torchrun
#   ./build.sh test-release  run jobs that mix this build with the last release; slow
#   ./build.sh test-deploy   check packages and schedulers; slow, and needs root
#   ./build.sh package       make a .deb in dist
#   ./build.sh wheels [3.N]  make wheels for other machines in dist; needs micromamba
#   ./build.sh test-wheels   make them, and run jobs from them on glibc 2.28; slow, and needs root
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

readonly cache="${XDG_CACHE_HOME:-$HOME/.cache}/weir"
readonly packages=(
  ccache cmake g++ ninja-build pkg-config
  libabsl-dev libcli11-dev libcpp-httplib-dev libdnnl-dev libfast-float-dev libfmt-dev
  libgrpc++-dev libhwy-dev libprotobuf-dev libspdlog-dev libssl-dev libutf8proc-dev libxxhash-dev
  libyaml-cpp-dev nlohmann-json3-dev prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc
  libzip-dev zlib1g-dev libopenmpi-dev openmpi-bin dataset-fashion-mnist
)
readonly python_packages=(pybind11-dev python3-dev)
readonly test_packages=(catch2 libboost-context-dev librapidcheck-dev)

apt_get() {
  local as_root=()
  if ((EUID != 0)); then as_root=(sudo); fi
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300 "$@" >&2
}

install_missing() {
  if ! command -v dpkg-query >/dev/null; then
    echo "build.sh: no apt here, so these are taken to be installed: $*" >&2
    return
  fi
  local package missing=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  if ((${#missing[@]} == 0)); then return; fi
  echo "build.sh: installing ${missing[*]}" >&2
  apt_get update
  apt_get install -y --no-install-recommends "${missing[@]}"
}

# The tests' and linters' Python packages, in a virtual environment outside the checkout.
use_python_tools() {
  install_missing python3 python3-venv
  local venv
  venv="$cache/venv-$(sha256sum requirements-dev.txt | cut -c1-12)"
  if [[ ! -f $venv/complete ]]; then
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r requirements-dev.txt
    touch "$venv/complete"
  fi
  PATH="$venv/bin:$PATH"
}

# Unpacks a package into the cache, for one whose installation would start a server.
unpack() {
  mkdir -p "$cache"
  (
    cd "$cache"
    apt-get -q download "$1" 2>/dev/null || { apt_get update && apt-get -q download "$1"; }
    dpkg-deb --extract "$1"_*.deb "$1"
    rm "$1"_*.deb
  )
}

use_promtool() {
  PATH="$PATH:$cache/prometheus/usr/bin"
  command -v promtool >/dev/null || unpack prometheus
}

# An S3 server for the tests of checkpoint.mirror. Debian has none, so they are skipped without
# micromamba.
use_minio() {
  PATH="$PATH:$cache/minio/bin"
  if command -v minio >/dev/null || ! command -v micromamba >/dev/null; then return; fi
  micromamba create --yes --quiet --prefix "$cache/minio" --override-channels \
    --channel conda-forge minio-server >&2
}

# Builds these targets, if any. The tests are configured only when they are first needed, so that
# the program builds without their packages.
build() {
  install_missing "${packages[@]}"
  if [[ ! -f build/build.ninja ]]; then
    cmake --preset release -DWEIR_WERROR="${CI:-OFF}" -DBUILD_TESTING=OFF >&2
  fi
  if (($# > 0)); then
    # The lock keeps two commands from running Ninja in this folder at the same time.
    CCACHE_BASEDIR="$PWD" flock --wait 3600 build \
      cmake --build --preset release --parallel "$(nproc)" --target "$@" >&2
  fi
}

build_with_tests() {
  install_missing "${packages[@]}" "${python_packages[@]}" "${test_packages[@]}"
  if ! grep -qs '^BUILD_TESTING:BOOL=ON' build/CMakeCache.txt; then
    build
    cmake --preset release -DBUILD_TESTING=ON >&2
  fi
  build "$@"
}

use_test_tools() {
  install_missing chromium git iproute2 openssl rclone shellcheck
  use_python_tools
  use_promtool
  [[ -d $cache/dict-gcide ]] || unpack dict-gcide  # the text of bench/regions/quality.py
  use_minio
}

use_linters() {
  install_missing clang-format clang-tidy git shellcheck
  use_python_tools
}

has_nvidia_driver() {
  [[ -e /dev/nvidiactl ]] || command -v nvidia-smi >/dev/null
}

case "${1:-build}" in
  build)
    install_missing "${packages[@]}" "${python_packages[@]}"
    build program
    ;;
  run)
    if has_nvidia_driver; then build program; else build cpu_program; fi
    exec build/bin/weir run examples/fashion.yaml --restart "${@:2}"
    ;;
  all)
    build_with_tests all
    ;;
  quick)
    build_with_tests weir_tests weir_wire_tests
    install_missing git python3
    python3 .ci/layers.py
    WEIR_SEEDS="0 200" ctest --test-dir build --output-on-failure --parallel "$(nproc)" -L quick
    ;;
  test)
    build_with_tests all
    use_test_tools
    ctest --test-dir build --output-on-failure --parallel "$(nproc)"
    pytest -q "${@:2}"
    ;;
  tools)
    use_test_tools
    use_linters
    ;;
  test-sanitize)
    install_missing "${packages[@]}" "${python_packages[@]}" "${test_packages[@]}"
    cmake --preset sanitize -DBUILD_TESTING=ON >&2
    CCACHE_BASEDIR="$PWD" cmake --build --preset sanitize --parallel "$(nproc)" \
      --target weir_core_tests >&2
    WEIR_SEEDS="0 40" build/sanitize/bin/weir_core_tests
    ;;
  fuzzers)
    install_missing "${packages[@]}" "${python_packages[@]}" "${test_packages[@]}" \
      clang libclang-rt-dev
    cmake --preset fuzz -DBUILD_TESTING=ON >&2
    CCACHE_BASEDIR="$PWD" cmake --build --preset fuzz --parallel "$(nproc)" >&2
    ;;
  test-slow)
    build_with_tests all
    use_test_tools
    pytest -q -m slow "${@:2}"
    ;;
  test-release)
    build_with_tests all
    install_missing git
    use_python_tools
    pytest -q tests/release "${@:2}"
    ;;
  package)
    build program
    install_missing dpkg-dev
    deploy/package.sh build dist
    ;;
  wheels)
    deploy/wheel/build.sh dist "${@:2}"
    ;;
  test-wheels)
    deploy/wheel/build.sh dist
    install_missing dataset-fashion-mnist iproute2
    use_python_tools
    pytest -q tests/deploy/test_wheels.py "${@:2}"
    ;;
  test-deploy)
    build program
    install_missing debootstrap dpkg-dev git iproute2 openssl
    use_python_tools
    pytest -q tests/deploy --ignore tests/deploy/test_wheels.py "${@:2}"
    ;;
  lint)
    build_with_tests all
    use_linters
    git ls-files -z '*.cc' '*.h' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
    git ls-files -z "*.sh" "*.bash" .ci/run ":!deploy/templates" | xargs -0 shellcheck
    python .ci/layers.py
    ruff format --check --quiet
    ruff check --quiet
    mypy
    python .ci/tidy.py "$cache/tidy"
    ;;
  *)
    sed -n 's/^#   //p' build.sh >&2
    exit 2
    ;;
esac
